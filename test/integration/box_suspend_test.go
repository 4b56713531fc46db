package integration

import (
	"fmt"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/test/testbed"
)

// beginSuspended starts a box subcommand whose script contains this sleep, and then stops lockrun as Ctrl-Z would.
func (b testBox) beginSuspended(sleep, verb string, args ...string) (caller *testbed.Process, sleeper string) {
	b.t.Helper()
	cmd := b.program(slices.Concat([]string{"env", "--default-signal", testbed.Binary(b.t), "box", verb, b.name}, args)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // an orphaned group would ignore the signal
	caller = testbed.Start(b.t, cmd)
	caller.Await("ready")
	awaitRunning(b.t, sleep, 1)
	sleeper = processesRunning(sleep)[0]
	caller.Signal(unix.SIGTSTP)
	testbed.WaitFor(b.t, "both to stop", func() bool { return stateOf(sleeper) == "T" && stateOf(fmt.Sprint("/proc/", cmd.Process.Pid)) == "T" })
	return caller, sleeper
}

func TestBoxCommandStopsWithItsCaller(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	for verb, prefix := range map[string][]string{"exec": {"--", "sh", "-c"}, "sh": nil} {
		t.Run(verb, func(t *testing.T) {
			b, earlier, sleep := newCaller(t).newBox(), uniqueSleep(), uniqueSleep()
			b.do("sh", earlier+" &").exits(0)
			script := append(prefix, "setsid "+sleep+" & echo ready; wait $!; echo woken")

			caller, sleeper := b.beginSuspended(sleep, verb, script...)
			if stateOf(processesRunning(earlier)[0]) == "T" {
				t.Error("what an earlier script left running was stopped too")
			}
			b.do("pause").exits(0)
			b.do("resume").exits(0)
			if stateOf(sleeper) != "T" {
				t.Error("resume continued it")
			}
			caller.Signal(unix.SIGCONT)
			testbed.WaitFor(t, "it to go on", func() bool { return stateOf(sleeper) != "T" })
			b.outside("kill " + filepath.Base(sleeper)).exits(0)
			b.wait(caller).prints("ready\nwoken\n")

			caller, _ = b.beginSuspended(sleep, verb, script...)
			caller.Signal(unix.SIGKILL)
			awaitRunning(t, sleep, 0)

			caller, _ = b.beginSuspended(sleep, verb, append([]string{"-t", secondsToAct(2)}, script...)...)
			awaitRunning(t, sleep, 0)
			b.do("sh", "echo next").prints("next\n")
			caller.Signal(unix.SIGCONT)
			b.wait(caller).exits(124).says("timed out")
			wantRunning(t, earlier, 1)
		})
	}
}

func TestBoxTerminalCtrlZAndFg(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	for _, option := range []string{"--tty", "-i"} {
		t.Run(option, func(t *testing.T) {
			b, sleep := newCaller(t).newBox(), uniqueSleep()
			term := b.atPrompt()
			modes := term.Modes()
			script := "setsid " + sleep + ` & echo $((6 * 7))ready; read line; echo "got $line"`
			term.Type("$LOCKRUN box exec " + b.name + " " + option + " -- sh -c '" + script + "'\n")
			term.Expect("42ready")
			awaitRunning(t, sleep, 1)
			shell, sleeper := processesRunning("sh -c " + script)[0], processesRunning(sleep)[0]
			for range 2 {
				term.Type(ctrlZ)
				term.Expect("Stopped")
				term.Expect("outer> ")
				testbed.WaitFor(t, "the command to stop", func() bool { return stateOf(sleeper) == "T" })
				term.Type("fg\n")
				// The two continue in either order, and the kernel drops a Ctrl-Z for a process that is still stopped.
				testbed.WaitFor(t, "the command to go on", func() bool { return stateOf(shell) != "T" && stateOf(sleeper) != "T" })
			}
			term.Type("more\n")
			term.Expect("got more")
			term.Expect("outer> ")
			if term.Modes() != modes {
				t.Errorf("the modes are %+v, want %+v", term.Modes(), modes)
			}
		})
	}
}
