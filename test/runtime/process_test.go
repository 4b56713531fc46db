package runtime_test

import (
	"fmt"
	"os/exec"
	"runtime"
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/test/testbed"
)

// statusOf is a script that prints the values of the matching lines of /proc/self/status.
func statusOf(pattern string) string {
	return "awk '/^(" + pattern + "):/ {print $2}' /proc/self/status;"
}

func TestEnvironmentAndDirectory(t *testing.T) {
	b := newBundle(t, "")
	b.Process.Args, b.Process.Env = []string{"env"}, []string{"PATH=/bin", "A=1", "A=2=3"}
	b.run().prints("PATH=/bin A=2=3 HOME=/root")
	b.Process.Cwd, b.Process.User.Umask = "/made/here", new(uint32(0o27))
	b.script("pwd; umask").run().prints("/made/here 0027")
}

func TestCapabilities(t *testing.T) {
	needRoot(t)
	b := newBundle(t, statusOf("Cap...|NoNewPrivs"))
	kill := []string{"CAP_KILL"}
	b.Process.NoNewPrivileges = false
	b.Process.Capabilities = &specs.LinuxCapabilities{Bounding: []string{"CAP_KILL", "CAP_CHOWN", "CAP_NOPE"}, Effective: kill, Permitted: kill}
	sets := func(inheritable, permitted, bounding, ambient int) string {
		return fmt.Sprintf("%016x %016x %016x %016x %016x 0", inheritable, permitted, permitted, bounding, ambient)
	}
	b.run().prints(sets(0, 0x21, 0x21, 0)).says("CAP_NOPE")
	b.Process.User.UID = 1234
	b.run().prints(sets(0, 0, 0x21, 0))
	b.Process.Capabilities.Inheritable, b.Process.Capabilities.Ambient = kill, kill
	b.run().prints(sets(0x20, 0x20, 0x21, 0x20))
	b.Process.Capabilities, b.Process.User.UID = nil, 0
	b.run().prints(sets(0, 0, 0, 0))
}

// Each setting must reach a process from exec as it does the first.
func TestProcessSettings(t *testing.T) {
	script := "ulimit -Sn; ulimit -Hn; cat /proc/self/oom_score_adj; cut -d' ' -f19,41 /proc/self/stat; ionice -p $$; uname -m;"
	b := newBundle(t, script)
	b.Process.Rlimits = []specs.POSIXRlimit{{Type: "RLIMIT_NOFILE", Soft: 20, Hard: 30}}
	b.Process.OOMScoreAdj = new(900)
	b.Process.Scheduler = &specs.Scheduler{Policy: specs.SchedBatch, Nice: 19}
	b.Process.IOPriority = &specs.LinuxIOPriority{Class: specs.IOPRIO_CLASS_BE, Priority: 6}
	b.Linux.Personality = &specs.LinuxPersonality{Domain: specs.PerLinux32}
	want := "20 30 900 19 3 best-effort: prio 6 " + map[string]string{"amd64": "i686", "arm64": "armv8l"}[runtime.GOARCH]
	b.run().prints(want)
	b.script(idle).up().exec(script).prints(want)
}

func TestMemoryPolicy(t *testing.T) {
	b := newBundle(t, "probe mempolicy").withProbe()
	if b.run().ok().Stdout != "0\n" {
		t.Skip("this kernel has no memory policies")
	}
	b.Linux.MemoryPolicy = &specs.LinuxMemoryPolicy{Mode: specs.MpolInterleave, Nodes: "0", Flags: []specs.MemoryPolicyFlagType{specs.MpolFStaticNodes}}
	b.run().prints(fmt.Sprint(unix.MPOL_INTERLEAVE | unix.MPOL_F_STATIC_NODES))
}

func TestExecCPUAffinity(t *testing.T) {
	b := newBundle(t, statusOf("Cpus_allowed_list")+idle)
	cpus := strings.FieldsFunc(strings.Fields(b.up().output())[0], func(r rune) bool { return r == '-' || r == ',' })
	if len(cpus) < 2 {
		t.Skip("needs two processors")
	}
	for want, affinity := range map[string]specs.CPUAffinity{cpus[0]: {Initial: cpus[1], Final: cpus[0]}, cpus[1]: {Final: cpus[1]}} {
		process := specs.Process{Args: []string{"/bin/sh", "-c", statusOf("Cpus_allowed_list")}, Cwd: "/", ExecCPUAffinity: &affinity}
		b.lockrun("exec", "--process", testbed.WriteFile(t, b.dir+"/process.json", toJSON(t, process), 0o644), b.id).prints(want)
	}
}

func TestAppArmor(t *testing.T) {
	needGuest(t)
	needRoot(t)
	b := newBundle(t, "cat /secret")
	b.file("/secret", "secret")
	b.run().prints("secret")

	b.Process.ApparmorProfile = "lockrun-test"
	b.run().fails("lockrun-test (profile not loaded)")
	load := exec.Command("apparmor_parser", "--replace")
	load.Stdin = strings.NewReader("profile lockrun-test flags=(attach_disconnected) { file, signal, deny /secret r, }")
	finish(t, load).ok()
	b.run().fails("Permission denied")
	b.script(idle).up().exec("cat /secret").fails("Permission denied")
}
