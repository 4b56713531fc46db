package integration

import (
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sys/proctree"
	"github.com/lockrun/lockrun/test/testbed"
)

// uniqueSleep returns a long sleep by which its processes can be found.
func uniqueSleep() string { return fmt.Sprintf("sleep 600.%09d", rand.N(1_000_000_000)) }

func processesRunning(command string) (dirs []string) {
	paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range paths {
		if line, _ := os.ReadFile(path); strings.ReplaceAll(string(line), "\x00", " ") == command+" " {
			dirs = append(dirs, filepath.Dir(path))
		}
	}
	return dirs
}

// stateOf returns the letter of a process's state, or "" if it is gone.
func stateOf(procDir string) string {
	stat, _ := os.ReadFile(procDir + "/stat")
	if _, rest, found := strings.Cut(string(stat), ") "); found {
		return rest[:1]
	}
	return ""
}

func isAlive(pid int) bool {
	state := stateOf(fmt.Sprint("/proc/", pid))
	return state != "" && state != "Z"
}

func TestNothingOutlivesTheRun(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		signal unix.Signal
		code   int
	}{
		"exit": {0, 0}, "timeout": {0, 124}, "SIGTERM": {unix.SIGTERM, 143}, "SIGHUP": {unix.SIGHUP, 129}, "SIGKILL": {unix.SIGKILL, -9},
	} {
		t.Run(name, func(t *testing.T) {
			c, sleep := newCaller(t), uniqueSleep()
			timeout := time.Hour
			if name == "timeout" {
				timeout = 2 * time.Second
			}
			var (
				process     *testbed.Process
				stdin       io.Writer
				err         error
				descendants []int
				cgroups     []string
			)
			// On a slow machine the time can run out before the sandbox has been looked at.
			for ; process == nil || process.Exited() && timeout < testbed.Patience; timeout *= 2 {
				cmd := c.lockrun(shell("(trap '' TERM HUP; setsid "+sleep+" &); "+sleep+" & read line", "-m", "256M", "-t", timeout.String())...)
				stdin, err = cmd.StdinPipe()
				testbed.Must(t, err)
				process = testbed.Start(t, cmd)
				testbed.WaitFor(t, "both sleepers", func() bool { return process.Exited() || len(processesRunning(sleep)) == 2 })
				descendants = proctree.Beneath(cmd.Process.Pid).Pids
				cgroups = cgroupsBeneath(cgroupRoot, fmt.Sprintf("lockrun-%d-", cmd.Process.Pid))
			}
			if len(descendants) < 4 {
				t.Fatalf("found only the processes %v: %v", descendants, process.Wait())
			}
			if mustGetCgroup() && len(cgroups) == 0 {
				t.Error("found no cgroup of the run")
			}

			if name == "exit" {
				_, err = io.WriteString(stdin, "\n")
				testbed.Must(t, err)
			} else if test.signal != 0 {
				process.Signal(test.signal)
			}
			o := c.wait(process).exits(test.code)
			gone := func() bool { return !slices.ContainsFunc(descendants, isAlive) }
			o.check(test.signal == unix.SIGKILL || gone(), "every process to be gone when lockrun returns")
			testbed.WaitFor(t, "the processes to go", gone)
			for _, dir := range cgroups {
				testbed.WaitFor(t, dir+" to go", func() bool { return unix.Access(dir, unix.F_OK) != nil })
			}
		})
	}
}

func TestBackgroundProcessDoesNotDelayTheEnd(t *testing.T) {
	c := newCaller(t)
	c.inside("sleep 600 & echo ok").prints("ok\n")
	c.inside("sleep 600 & echo ok", "--max-output", "1K").prints("ok\n")
}

func TestSignalsReachTheCommand(t *testing.T) {
	t.Parallel()
	for _, signal := range []unix.Signal{unix.SIGTERM, unix.SIGINT, unix.SIGHUP, unix.SIGQUIT, unix.SIGUSR1, unix.SIGUSR2} {
		t.Run(unix.SignalName(signal), func(t *testing.T) {
			c := newCaller(t)
			c.wrapper = []string{"env", "--default-signal"}
			for script, want := range map[string]int{
				fmt.Sprintf("trap 'exit 9' %d; echo ready; while :; do sleep 0.1; done", signal): 9,
				"echo ready; read line": 128 + int(signal),
			} {
				cmd := c.lockrun(shell(script)...)
				_, err := cmd.StdinPipe()
				testbed.Must(t, err)
				process := testbed.Start(t, cmd)
				process.Await("ready")
				process.Signal(signal)
				c.wait(process).exits(want)
			}
		})
	}
}

func TestCommandStartsWithTheCallersSignalHandling(t *testing.T) {
	c := newCaller(t)
	const show = " grep -E '^Sig(Blk|Ign)' /proc/self/status"
	for _, prefix := range []string{"env --default-signal", "env --default-signal nohup"} {
		c.outside(prefix + " $LOCKRUN --" + show).prints(c.outside(prefix + show).Stdout)
	}
}

func TestTimeoutHoldsWhileLockrunIsStopped(t *testing.T) {
	c := newCaller(t)
	process := testbed.Start(t, c.lockrun(shell("echo ready; exec sleep 600", "-t", "5")...))
	process.Await("ready")
	descendants := proctree.Beneath(process.Cmd.Process.Pid).Pids
	process.Signal(unix.SIGSTOP)
	testbed.WaitFor(t, "the command to end", func() bool { return !isAlive(descendants[len(descendants)-1]) })
	process.Signal(unix.SIGCONT)
	c.wait(process).exits(124)
}
