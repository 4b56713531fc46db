package runtime_test

import (
	"fmt"
	"math"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/lockrun/lockrun/test/testbed"
)

func TestExec(t *testing.T) {
	b := newBundle(t, idle).up()
	b.exec("exit 3").exits(3)
	b.exec("kill -9 $$").exits(137)
	b.exec("echo $PWD $A", "--cwd", "/etc", "--env", "A=b").prints("/etc b")
	b.exec(`for n in mnt pid net ipc uts user cgroup; do [ $(readlink /proc/1/ns/$n) = $(readlink /proc/self/ns/$n) ] || echo $n; done
		[ "$(cat /proc/1/cgroup)" = "$(cat /proc/self/cgroup)" ]`).prints("")
	b.lockrun("exec", b.id, "missing").exits(255).says("executable file not found")
	b.lockrun("exec", b.id).exits(255).says("args cannot be empty")

	process := specs.Process{Args: []string{"/bin/sh", "-c", "echo $B; ulimit -n"}, Env: []string{"B=file"}, Cwd: "/"}
	testbed.WriteFile(t, b.dir+"/process.json", toJSON(t, process), 0o644)
	b.lockrun("exec", "--process", "process.json", b.id).prints("file 1024")

	b.detached("exec", "--detach", "--pid-file", "pid", b.id, "sleep", "999").ok()
	testbed.WaitFor(t, "the pid file to name the program", func() bool {
		args, _ := os.ReadFile(fmt.Sprintf("/proc/%s/cmdline", testbed.ReadFile(t, b.dir+"/pid")))
		return strings.Contains(string(args), "999")
	})
}

func TestExecAsAnotherUser(t *testing.T) {
	needRoot(t)
	b := newBundle(t, idle)
	b.mapUsers()
	b.up().exec("id -u; id -G; echo $HOME >/dev/stdout", "--user", "1234:5", "--additional-gids", "6").prints("1234 5 6 /home/guest")
	b.exec("awk '/CapEff|NoNewPrivs/ {print $2}' /proc/self/status", "--cap", "CAP_CHOWN", "--no-new-privs=false").prints("0000000020000421 0")
}

func TestCallersGroupsAreKeptOnlyByAnnotation(t *testing.T) {
	needRoot(t)
	b := newBundle(t, "id -G")
	asMember := func(args ...string) outcome {
		cmd := b.command(args...)
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Groups: []uint32{4321}}}
		return finish(t, cmd)
	}
	asMember("run", b.id).prints("0")
	b.Annotations = map[string]string{"run.oci.keep_original_groups": "false"}
	asMember("run", b.id).prints("0")
	b.Process.User.AdditionalGids = []uint32{math.MaxUint32}
	asMember("run", b.id).fails("not a valid user or group id")

	b.Process.User.AdditionalGids, b.Annotations = nil, map[string]string{"run.oci.keep_original_groups": "1"}
	asMember("run", b.id).prints("0 4321")
	b.script(idle).up()
	asMember("exec", b.id, "id", "-G").prints("0 4321")
}

func TestExecInACreatedContainer(t *testing.T) {
	b := newBundle(t, idle)
	b.create().ok()
	if result := b.exec("hostname"); isRoot {
		result.prints("lockrun")
	} else {
		result.fails("before it has started")
	}
	b.is(specs.StateCreated)
}
