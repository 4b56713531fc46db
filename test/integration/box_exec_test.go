package integration

import (
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/test/testbed"
)

// execForResult runs a box subcommand with --result, and checks the reason and the status in that file.
func (b testBox) execForResult(reason, verb string, args ...string) (outcome, result) {
	b.t.Helper()
	path := b.top + "/result.json"
	o := b.do(verb, append([]string{"--result", path}, args...)...)
	r := b.readResult(path)
	return o.check(r.Reason == reason && r.ExitCode == o.Code, "reason %q and the same status in the result %+v", reason, r), r
}

func awaitRunning(t *testing.T, command string, count int) {
	t.Helper()
	testbed.WaitFor(t, fmt.Sprint(count, " of ", command), func() bool { return len(processesRunning(command)) == count })
}

func wantRunning(t *testing.T, command string, count int) {
	t.Helper()
	if found := len(processesRunning(command)); found != count {
		t.Errorf("%d of %s are running, want %d", found, command, count)
	}
}

func TestBoxExec(t *testing.T) {
	c := newCaller(t)
	c.setenv("PASSED", "at-create")
	b := c.newBox("-e", "SET=box", "-e", "PASSED")
	c.setenv("LATER", "at-exec")
	b.exec(`pwd; printf '\377\0'; echo err >&2; exit 3`).exits(3).hasStdout(b.inspect().Workdir + "\n\xff\x00").hasInStderr("err\n")
	b.exec("mkdir sub; echo $SET $PASSED $LATER; cat").prints("box at-create\n")
	b.exec("basename $PWD; echo $SET $LATER", "-C", "sub", "-e", "SET=exec", "-e", "LATER").prints("sub\nexec at-exec\n")
	b.do("exec", "--", "printf", "%s", "\xff\n").prints("\xff\n")
	c.outside("head -c 300000 /dev/zero | $LOCKRUN box exec " + b.name + " -i -- wc -c").prints("300000\n")
	c.outside("$LOCKRUN box exec " + b.name + " -- yes | head -1").prints("y\n")
	b.exec("true", "-C", "missing").isRefused("missing")
	b.do("exec", "--", "no-such-program").exits(127).says("no-such-program")
	b.do("exec", "--", "./sub").exits(126).says("sub")

	o, r := b.execForResult("exit", "exec", shell("exit 137")...)
	o.exits(137).check(r.Enforced.Seccomp && r.Enforced.LandlockABI == landlockABI() && r.PeakMemoryBytes > 0, "what was enforced and used in %+v", r)
	b.execForResult("signal", "exec", shell("kill -9 $$")...)
	o, r = b.execForResult("exit", "exec", shell("seq 100000", "--max-output", "12")...)
	o.prints("1\n2\n3\n00000\n").says("truncated").check(r.OutputTruncated, "output_truncated")
}

func TestBoxExecOptionsEndAtTheCommand(t *testing.T) {
	b := newCaller(t).newBox()
	b.do("exec", "-e", "A=1", "printf", "%s ", "-i", "-d", "--json", "--", "-x").prints("-i -d --json -- -x ")
	b.box("exec", "-e", "A=1", b.name, "-e", "B=2", "--", "printenv", "A", "B").prints("1\n2\n")
	b.box("exec", "--", b.name, "echo", "-t").prints("-t\n")
	b.do("exec", "-t", "5").isRefused("usage")
}

func TestBoxExecWritesTheResultOfBadOptions(t *testing.T) {
	c := newCaller(t)
	b := c.newBox()
	for i, option := range []string{"--timeout=soon", "--no-such-option", "--detach"} {
		path := c.path(fmt.Sprint("result-", i))
		o := b.do("exec", option, "--result", path, "--", "true", "--result", c.path("of-the-command")).exits(125)
		o.check(c.readResult(path).Reason == "setup", "the reason setup")
	}
	c.wantNoFile("of-the-command")
}

func TestBoxKeepsOutputsInOrderWhenTheyGoToOnePlace(t *testing.T) {
	c := newCaller(t)
	b := c.newBox()
	const script = " 'for i in $(seq 50); do echo out; echo err >&2; done' 2>&1"
	want := strings.Repeat("out\nerr\n", 50)
	c.outside("$LOCKRUN box exec " + b.name + " -- sh -c" + script).prints(want)
	c.outside("$LOCKRUN box sh " + b.name + script).prints(want)
	b.do("sh", "echo out; echo err >&2").hasStdout("out\n").hasInStderr("err\n")
}

func TestBoxWorkdirThatTheHostLacksIsPrivate(t *testing.T) {
	c := newCaller(t)
	dir := fmt.Sprintf("/lockrun-test-%d/app", os.Getpid())
	b := c.newBox("--workdir", dir)
	b.exec("echo kept > file").exits(0)
	b.do("stop").exits(0)
	b.do("diff").prints("A " + dir + "/file\n")
	b.do("start").exits(0)
	b.do("read", dir+"/file").prints("kept\n")
	b.do("rollback").exits(0)
	b.exec("ls; touch again").prints("")
	c.wantNoFile(dir)
	if !lacksNamespaces() {
		c.newBox("--workdir", dir, "-w", c.dir+":"+dir+"/src").exec("echo new > file; cp file src").exits(0)
		c.wantFile("file", "new\n")
	}
}

func TestBoxCommandsAreConfined(t *testing.T) {
	c := newCaller(t)
	secret, shared := c.write(c.home+"/secret", "text"), c.write("shared/file", "text")
	address := listen(t, "tcp", "127.0.0.1:0").String()
	b := c.newBox("-r", "shared")
	b.exec("cat " + shared).prints("text")
	for _, script := range []string{
		"cat " + secret, "echo > " + shared, "ls " + b.inspect().Dir + "/box.json > /dev/null && cat " + b.inspect().Dir + "/box.json",
		"unshare -U true", "touch f && chmod u+s f", "bash -c 'echo > /dev/tcp/" + strings.Replace(address, ":", "/", 1) + "'",
		fmt.Sprint("kill -0 ", b.inspect().Pid),
	} {
		if !lacksNamespaces() || !strings.HasPrefix(script, "unshare") {
			c.outside(script).exits(0)
		}
		b.exec(script).fails("")
		b.do("sh", script).fails("")
	}
	b.exec("grep -E '^(CapEff|NoNewPrivs|SigBlk)' /proc/self/status; ls /proc/self/fd").
		prints("SigBlk:\t0000000000000000\nCapEff:\t0000000000000000\nNoNewPrivs:\t1\n0\n1\n2\n3\n")
	if !lacksNamespaces() { // an ordinary user cannot change it on the host
		b.exec("grep ^CapBnd /proc/self/status").prints("CapBnd:\t0000000000000000\n")
	}
}

func TestBoxRunsManyAtOnce(t *testing.T) {
	skipIfShort(t)
	b, count := newCaller(t).newBox(), 24
	var running []*testbed.Process
	for i := range count { // none ends until all have started
		script := fmt.Sprintf("touch %d; while [ $(ls | wc -l) -lt %d ]; do sleep 0.2; done; echo out%[1]d; echo err%[1]d >&2; exit %[1]d", i, count)
		running = append(running, b.begin("exec", shell(script)...))
	}
	for i, process := range running {
		o := b.wait(process).exits(i).hasStdout(fmt.Sprintf("out%d\n", i))
		o.check(o.Stderr == fmt.Sprintf("err%d\n", i), "its own stderr")
	}
}

func TestBoxTimeoutEndsOneTree(t *testing.T) {
	b, spared := newCaller(t).newBox(), uniqueSleep()
	b.exec(spared + " & echo $! > pid; echo ok").prints("ok\n")
	awaitRunning(t, spared, 1)
	for _, first := range []string{"true", "kill -STOP $PPID"} {
		doomed := uniqueSleep()
		o, _ := b.execForResult("timeout", "exec", shell(first+"; (setsid "+doomed+" &); "+doomed, "-t", "1")...)
		o.exits(124).says("timed out")
		wantRunning(t, doomed, 0)
	}
	wantRunning(t, spared, 1)
	b.exec("kill $(cat pid)").exits(0)
	awaitRunning(t, spared, 0)
}

func TestBoxCommandCannotShedItsSupervisor(t *testing.T) {
	b, sleep := newCaller(t).newBox(), uniqueSleep()
	b.exec("(setsid "+sleep+" &); kill -9 $PPID; "+sleep, "-t", "600").exits(137)
	wantRunning(t, sleep, 0)
	b.exec("kill -STOP $PPID; echo alive").prints("alive\n")
}

func TestBoxCommandFollowsItsCaller(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	b, sleep := c.newBox(), uniqueSleep()
	c.wrapper = []string{"env", "--default-signal"}
	process := b.begin("exec", shell("trap 'echo caught; exit 9' TERM; echo ready; while :; do sleep 0.1; done")...)
	process.Await("ready")
	process.Signal(unix.SIGTERM)
	b.wait(process).exits(9).hasStdout("ready\ncaught\n")

	for verb, args := range map[string][]string{"exec": shell("setsid " + sleep + " & " + sleep), "sh": {"setsid " + sleep + " & " + sleep}} {
		process = b.begin(verb, args...)
		awaitRunning(t, sleep, 2)
		process.Signal(unix.SIGKILL)
		awaitRunning(t, sleep, 0)
	}
}

func TestBoxLeftoverOutputIsDropped(t *testing.T) {
	skipIfShort(t)
	b := newCaller(t).newBox()
	const late = "(while [ ! -e go ]; do sleep 0.1; done; rm go; seq 200000 && touch done) & echo ok"
	for verb, args := range map[string][]string{"exec": shell(late), "sh": {late}} {
		b.do(verb, args...).prints("ok\n")
		b.exec("touch go; while [ ! -e done ]; do sleep 0.1; done; rm done").prints("")
	}
}

func TestBoxTerminal(t *testing.T) {
	c := newCaller(t)
	b := c.newBox()
	b.exec("test -t 0 -a -t 1 && echo yes > /dev/tty", "--tty").prints("yes\r\n")
	job := strings.TrimSpace(b.exec("stty size", "--tty", "--detach").exits(0).Stdout)
	b.do("logs", job, "--follow").prints("24 80\r\n")
	term, process := c.onTerminal("box", "exec", b.name, "--tty", "--", "sh", "-c",
		`trap 'stty size' WINCH; stty size; read name; echo "hello $name"; while :; do sleep 0.1; done`)
	term.Expect("24 80")
	term.Type("world\n")
	term.Expect("hello world")
	term.Resize(30, 100)
	term.Expect("30 100")
	term.Type("\x03")
	c.wait(process).exits(130)
	if term.Modes().Lflag&unix.ICANON == 0 {
		t.Error("the terminal is left raw")
	}
}

func TestBoxShell(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	b, spared, doomed := c.newBox(), uniqueSleep(), uniqueSleep()
	const show, shown = `echo "$(basename "$PWD") $plain $(printenv exported) $(greet)"`, "a b it's 2 hello\n"
	b.do("sh", `mkdir 'a b'; cd 'a b'; plain="it's"; export exported=2; greet() { echo hello; }; `+spared+" &").prints("")
	b.do("sh", show).prints(shown)
	b.do("sh", "printf out; printf err >&2; (exit 42)").exits(42).hasStdout("out").hasInStderr("err")
	b.do("sh", "cat; exec >/dev/null").prints("")
	b.do("sh", `echo "unclosed`).fails("")
	b.do("sh", show).prints(shown)

	b.do("sh", "trap 'echo traced' DEBUG; (exit 5)").exits(5)
	b.do("sh", "trap - DEBUG").exits(0)
	b.do("sh", "plain=lost; exit 7").exits(7)
	b.do("sh", show).prints(shown)
	for _, script := range []string{"setsid " + doomed + " & " + doomed + "; touch after", "while :; do :; done"} {
		b.execForResult("timeout", "sh", "-t", "1", script)
		b.do("sh", show+"; ls").prints(shown)
	}
	wantRunning(t, doomed, 0)
	wantRunning(t, spared, 1)

	cmd := c.lockrun("box", "sh", b.name)
	cmd.Stdin = io.MultiReader(strings.NewReader("wc -c <<'END'\n"), strings.NewReader(strings.Repeat("123456789\n", 15000)+"END\n"))
	c.finish(cmd).prints("150000\n")
}

func TestBoxShellWithoutBash(t *testing.T) {
	skipIfShort(t)
	b := newCaller(t).newBox("--rootfs", testbed.Busybox(t))
	b.do("sh", `cd /etc; plain="it's"; greet() { echo hello; }`).prints("")
	b.do("sh", "greet; if").fails("syntax error")
	b.do("sh", "greet; exit 7").exits(7).hasStdout("hello\n")
	b.do("sh", "echo $PWD $plain").prints("/etc it's\n")
}
