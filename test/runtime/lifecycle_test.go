package runtime_test

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/test/testbed"
)

func TestLifecycle(t *testing.T) {
	b := newBundle(t, idle)
	b.Annotations = map[string]string{"owner": "tests"}
	b.create("--pid-file", "pid").ok()
	state := b.inspect()
	equal(t, "state", state, specs.State{
		Version: b.Version, ID: b.id, Status: specs.StateCreated, Pid: state.Pid, Bundle: b.dir, Annotations: b.Annotations,
	})
	equal(t, "pid file", testbed.ReadFile(t, b.dir+"/pid"), strconv.Itoa(state.Pid))
	equal(t, "output before start", b.output(), "")
	b.lockrun("create", b.id).fails("already exists")

	b.script("echo the config was read again")
	b.lockrun("start", b.id).ok()
	b.awaitOutput("ready\n")
	b.is(specs.StateRunning)
	b.lockrun("start", b.id).fails("already running")
	b.lockrun("delete", b.id).fails("not stopped")

	b.lockrun("kill", b.id).ok()
	b.awaitStop()
	b.lockrun("kill", b.id).fails("container not running")
	b.lockrun("start", b.id).fails("has stopped")
	b.exec("true").exits(255).says("stopped")
	b.lockrun("delete", b.id).ok()
	b.isGone()
	b.lockrun("state", b.id).fails("container does not exist")
	b.lockrun("delete", b.id).fails("container does not exist")
	b.lockrun("delete", "--force", b.id).ok()
}

func TestRunPassesStdioAndStatus(t *testing.T) {
	b := newBundle(t, "cat; echo $$; echo oops >/dev/stderr; exit 42")
	cmd := b.command("run", "--bundle", b.dir, b.id)
	cmd.Dir, cmd.Stdin = "/", strings.NewReader("input\n")
	result := finish(t, cmd).exits(42)
	equal(t, "streams", []string{result.Stdout, result.Stderr}, []string{"input\n1\n", "oops\n"})
	b.isGone()
}

func TestRunKeep(t *testing.T) {
	b := newBundle(t, "true")
	b.run("--keep").ok()
	b.is(specs.StateStopped)
}

func TestRunForwardsSignals(t *testing.T) {
	b := newBundle(t, idle)
	run := testbed.Start(t, b.command("run", b.id))
	run.Await("ready")
	run.Signal(unix.SIGTERM)
	outcome{run.Wait(), t}.exits(7)

	run = testbed.Start(t, b.command("run", b.id))
	run.Await("ready")
	b.lockrun("kill", b.id, "9").ok()
	outcome{run.Wait(), t}.exits(137)
	b.isGone()
}

func TestTerminalSignalsStopRun(t *testing.T) {
	b := newBundle(t, idle)
	run := testbed.Start(t, b.command("run", b.id))
	run.Await("ready")
	var caught uint64
	isCaught := func(signal unix.Signal) bool { return caught>>(signal-1)&1 != 0 }
	testbed.WaitFor(t, "lockrun to pass signals on", func() bool {
		_, mask, _ := strings.Cut(testbed.ReadFile(t, fmt.Sprintf("/proc/%d/status", run.Cmd.Process.Pid)), "SigCgt:")
		caught, _ = strconv.ParseUint(strings.Fields(mask)[0], 16, 64)
		return isCaught(unix.SIGTSTP)
	})
	equal(t, "SIGTTIN or SIGTTOU is caught", isCaught(unix.SIGTTIN) || isCaught(unix.SIGTTOU), false)
	run.Signal(unix.SIGTERM)
	outcome{run.Wait(), t}.exits(7)
}

func TestDeleteEndsACreatedContainer(t *testing.T) {
	b := newBundle(t, "touch /ran")
	b.create().ok()
	pid := b.inspect().Pid
	b.lockrun("delete", b.id).ok()
	equal(t, "alive, ran", []bool{alive(pid), exists(b.rootfs + "/ran")}, []bool{false, false})
}

func TestKill(t *testing.T) {
	needCgroups(t)
	b := newBundle(t, `trap 'echo first' USR1; (trap 'echo second; exit' USR1; sleep 1000 & echo ready; wait) & while :; do sleep 1000 & wait; done`).up()
	b.lockrun("kill", b.id, "NOPE").fails(`unknown signal "NOPE"`)
	b.lockrun("kill", b.id, "sigusr1").ok()
	b.awaitOutput("first")
	equal(t, "output", b.output(), "ready\nfirst\n")
	b.lockrun("kill", "--all", b.id, "USR1").ok()
	b.awaitOutput("second")
}

func TestWithoutPidNamespaceEveryProcessEnds(t *testing.T) {
	needRoot(t)
	for _, end := range [][]string{{"kill", "ID", "KILL"}, {"delete", "--force", "ID"}} {
		b := newBundle(t, idle)
		b.dropNamespace(specs.PIDNamespace)
		var pids []int
		b.up().lockrun("ps", "--format", "json", b.id).decode(&pids)
		equal(t, "processes", len(pids), 2)
		b.lockrun(strings.Fields(strings.Replace(strings.Join(end, " "), "ID", b.id, 1))...).ok()
		testbed.WaitFor(t, "both processes to end", func() bool { return !alive(pids[0]) && !alive(pids[1]) })
	}
}

func TestNoPivot(t *testing.T) {
	needRoot(t)
	newBundle(t, "ls /; grep -c ' - proc ' /proc/self/mountinfo >/dev/null").run("--no-pivot").prints("bin dev etc proc sys tmp")
}

func TestSessionKeyring(t *testing.T) {
	b := newBundle(t, "probe keyring; "+idle).withProbe().up()
	own := strings.Fields(b.output())[0]
	if _, err := strconv.Atoi(own); err != nil {
		t.Skipf("no keyrings here: %s", own)
	}
	b.exec("probe keyring").prints(own)
	if other := newBundle(t, "probe keyring").withProbe().run().ok(); strings.TrimSpace(other.Stdout) == own {
		t.Fatal("two containers share a keyring")
	}
}

// alive reports whether a process exists and is not a zombie.
func alive(pid int) bool {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return err == nil && !strings.Contains(string(stat), ") Z ")
}
