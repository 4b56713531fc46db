package integration

import (
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/test/testbed"
)

const (
	ctrlC = "\x03"
	ctrlD = "\x04"
	ctrlZ = "\x1a"
)

func (c *caller) onTerminal(args ...string) (*testbed.Terminal, *testbed.Process) {
	c.t.Helper()
	term := testbed.NewTerminal(c.t)
	c.wrapper = []string{"env", "--default-signal"}
	return term, term.Start(c.lockrun(args...))
}

// atPrompt starts an interactive shell outside the sandbox.
func (c *caller) atPrompt() *testbed.Terminal {
	c.t.Helper()
	term := testbed.NewTerminal(c.t)
	term.Start(c.program("env", "--default-signal", "PS1=outer> ", "HISTFILE=", "bash", "--norc", "--noediting", "-i"))
	term.Expect("outer> ")
	return term
}

func TestTerminalAsStdio(t *testing.T) {
	c := newCaller(t)
	term, process := c.onTerminal(shell(`test -t 0 -a -t 1 -a -t 2 && tty && echo name? > /dev/tty && read name < /dev/stdin && echo "hello $name" && cat`)...)
	term.Expect("/dev/pts/0\r\nname?\r\n")
	term.Type("worlx\x7fd\n")
	term.Expect("hello world\r\n")
	term.Type(ctrlD)
	c.wait(process).exits(0)
}

func TestTypedAheadInputReachesTheCommand(t *testing.T) {
	c := newCaller(t)
	term := testbed.NewTerminal(t)
	term.Type("one\ntwo\n" + ctrlD)
	term.Expect("two")
	c.wait(term.Start(c.lockrun(shell(`echo lines: $(wc -l)`)...))).exits(0)
	term.Expect("lines: 2")
}

func TestAllOutputReachesTheTerminal(t *testing.T) {
	c := newCaller(t)
	term, process := c.onTerminal("--", "seq", "20000")
	c.wait(process).exits(0)
	if lines := strings.Count(term.Expect("\n20000\r\n"), "\r\n"); lines != 19998 {
		t.Errorf("%d lines came before the last two", lines)
	}
}

func TestWindowSize(t *testing.T) {
	c := newCaller(t)
	term, process := c.onTerminal(shell(`trap 'stty size; exit' WINCH; stty size; while :; do sleep 0.1; done`)...)
	term.Expect("24 80")
	term.Resize(50, 132)
	term.Expect("50 132")
	c.wait(process)
}

func TestCtrlC(t *testing.T) {
	t.Parallel()
	for script, want := range map[string]int{"echo ready; read line": 130, "trap 'exit 9' INT; echo ready; while :; do sleep 0.1; done": 9} {
		t.Run(script, func(t *testing.T) {
			c := newCaller(t)
			term, process := c.onTerminal(shell(script)...)
			term.Expect("ready")
			term.Type(ctrlC)
			c.wait(process).exits(want)
		})
	}
}

func TestCtrlCEndsTheScriptAroundLockrun(t *testing.T) {
	t.Parallel()
	for _, interpreter := range []string{"sh", "bash"} {
		t.Run(interpreter, func(t *testing.T) {
			c := newCaller(t)
			term := testbed.NewTerminal(t)
			process := term.Start(c.program("env", "--default-signal", interpreter, "-c", `$LOCKRUN -- sh -c 'echo ready; read line'; exit 0`))
			term.Expect("ready")
			term.Type(ctrlC)
			c.wait(process).exits(-int(unix.SIGINT))
		})
	}
}

func TestCtrlZAndFg(t *testing.T) {
	t.Parallel()
	for name, suffix := range map[string]string{"alone": "", "in a pipeline": " | cat"} {
		t.Run(name, func(t *testing.T) {
			c, sleep := newCaller(t), uniqueSleep()
			c.write("script", "setsid "+sleep+" & echo ready; read line; echo \"got $line\"")
			term := c.atPrompt()
			modes := term.Modes()
			term.Type("$LOCKRUN -- sh script" + suffix + "\n")
			term.Expect("ready")
			testbed.WaitFor(t, "the sleeper", func() bool { return len(processesRunning(sleep)) == 1 })
			sleeper := processesRunning(sleep)[0]

			term.Type(ctrlZ)
			term.Expect("Stopped")
			term.Expect("outer> ")
			testbed.WaitFor(t, "the whole sandbox to stop", func() bool { return stateOf(sleeper) == "T" })
			term.Type("fg\n")
			testbed.WaitFor(t, "the sandbox to go on", func() bool { return stateOf(sleeper) != "T" })
			term.Type("more\n")
			term.Expect("got more")
			term.Expect("outer> ")
			term.Type("echo status $?\n")
			term.Expect("status 0")
			if term.Modes() != modes {
				t.Errorf("the modes are %+v, want %+v", term.Modes(), modes)
			}
		})
	}
}

func TestBackgroundJobLeavesTheTerminalToTheShell(t *testing.T) {
	c := newCaller(t)
	c.write("script", `echo ready; read line; echo "got $line"`)
	term := c.atPrompt()
	term.Type("$LOCKRUN -- sh script &\n")
	term.Expect("ready")
	term.Type("echo $((6 * 7))\n")
	term.Expect("42")
	term.Type("fg\n")
	term.Expect("sh script")
	term.Type("more\n")
	term.Expect("got more")
}

func TestJobControlInside(t *testing.T) {
	c, sleep := newCaller(t), uniqueSleep()
	term, process := c.onTerminal("-e", "PS1=inner> ", "--", "bash", "--norc", "--noediting", "-i")
	term.Expect("inner> ")
	term.Type(sleep + "\n")
	testbed.WaitFor(t, "the job", func() bool { return len(processesRunning(sleep)) == 1 })
	job := processesRunning(sleep)[0]
	term.Type(ctrlZ)
	term.Expect("Stopped")
	term.Type("fg\n")
	testbed.WaitFor(t, "the job to go on", func() bool { return stateOf(job) != "T" })
	term.Type(ctrlC)
	testbed.WaitFor(t, "the job to end", func() bool { return stateOf(job) == "" })
	term.Type("exit 5\n")
	c.wait(process).exits(5)
}

func TestTerminalModesAreRestored(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*testbed.Terminal, *testbed.Process){
		"exit":    func(term *testbed.Terminal, _ *testbed.Process) { term.Type("\n") },
		"SIGTERM": func(_ *testbed.Terminal, process *testbed.Process) { process.Signal(unix.SIGTERM) },
	} {
		t.Run(name, func(t *testing.T) {
			c := newCaller(t)
			term := testbed.NewTerminal(t)
			modes := term.Modes()
			process := term.Start(c.lockrun(shell("stty raw -echo; echo ready; read line")...))
			term.Expect("ready")
			end(term, process)
			c.wait(process).check(term.Modes() == modes, "the modes %+v, not %+v", modes, term.Modes())
		})
	}
}

func TestFailureOnATerminalIsReadable(t *testing.T) {
	c := newCaller(t)
	term, process := c.onTerminal("--", "no-such-program")
	c.wait(process).exits(127)
	term.Expect("not found\r\n")
}

func TestTerminalInAPipeline(t *testing.T) {
	term := newCaller(t).atPrompt()
	term.Type(`$LOCKRUN -- sh -c 'echo ready; test -t 1 || cat' | tr a-z A-Z; echo "end $?"` + "\n")
	term.Type("typed\n" + ctrlD)
	term.Expect("READY\r\nTYPED\r\nend 0")
	term.Type(`echo piped | $LOCKRUN -- sh -c 'test -t 1 && tr a-z A-Z'` + "\n")
	term.Expect("PIPED\r\n")
	term.Expect("outer> ")
	term.Type(`$LOCKRUN -- sh -c 'echo $((6 * 7)); read line' | cat; echo "not reached"` + "\n")
	term.Expect("42")
	term.Type(ctrlC)
	term.Expect("outer> ")
}

func TestHangUpEndsTheRun(t *testing.T) {
	c := newCaller(t)
	term, process := c.onTerminal(shell("echo ready; exec sleep 600")...)
	term.Expect("ready")
	term.HangUp()
	c.wait(process).exits(128 + int(unix.SIGHUP))
}

func TestHangUpEndsAReadThatOutlastsTheSignal(t *testing.T) {
	skipIfShort(t)
	onOverlayAndCopy(t, "", func(c cowCaller) {
		b := c.newBox(c.options[0])
		for _, prefix := range [][]string{{c.options[0]}, {"box", "exec", b.name, "--tty"}} {
			term := testbed.NewTerminal(c.t)
			process := term.Start(c.lockrun(append(prefix, "--", "sh", "-c", "trap '' HUP; echo ready; read line; exit 7")...))
			term.Expect("ready")
			term.HangUp()
			c.wait(process).exits(7)
		}
	})
}

func TestTerminalInABoxWhoseReaderIsGone(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	b := c.newBox()
	c.outside(`{ $LOCKRUN box exec ` + b.name + ` --tty -- yes; echo $? >status; } | head -1; cat status`).hasStdout("y\r\n129\n")
}

func TestInputCannotBePushedIntoTheTerminal(t *testing.T) {
	c := newCaller(t)
	term := testbed.NewTerminal(t)
	c.wait(term.Start(c.program(c.probePath(), "push-input")))
	// From Linux 6.2, a host can turn the call off for ordinary users.
	if outside := term.Expect("\r\n"); outside != "xok" && outside != "EIO" {
		t.Errorf("outside the sandbox the terminal shows %q", outside)
	}
	for _, options := range [][]string{nil, c.allowAll()} {
		term, process := c.onTerminal(c.probe(append(options, isolation()), "push-input")...)
		c.wait(process).exits(0)
		if inside := term.Expect("\r\n"); inside != "EPERM" {
			t.Errorf("with %q the terminal shows %q", options, inside)
		}
	}
}

func TestCallersTerminalIsOutOfReachWhenItIsNotStdio(t *testing.T) {
	term := newCaller(t).atPrompt()
	term.Type(`for run in "" "$LOCKRUN --"; do $run sh -c 'echo > /dev/tty' < /dev/null &> /dev/null; echo "status $?"; done` + "\n")
	term.Expect("status 0")
	term.Expect("status 2")
}
