package integration

import (
	"encoding/json"
	"fmt"
	"net"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/test/testbed"
)

type denial struct{ Kind, Target, Option, Reason, Warning string }

// explained is how a command with --why ended.
type explained struct {
	outcome
	denied []denial
}

func (c *caller) readDenied(o outcome) explained {
	c.t.Helper()
	var r struct{ Denied []denial }
	testbed.Must(c.t, json.Unmarshal([]byte(testbed.ReadFile(c.t, c.top+"/why.json")), &r))
	return explained{o.check(r.Denied != nil, `"denied" in the result`), r.Denied}
}

func (c *caller) why(args ...string) explained {
	c.t.Helper()
	return c.readDenied(c.run(append([]string{"--why", "--result", c.top + "/why.json"}, args...)...))
}

// why runs a verb for its result.
func (b testBox) why(verb string, args ...string) explained {
	b.t.Helper()
	return b.readDenied(b.do(verb, append([]string{"--result", b.top + "/why.json"}, args...)...))
}

func (e explained) denies(kind, target, option string) explained {
	e.t.Helper()
	e.check(slices.ContainsFunc(e.denied, func(d denial) bool { return d.Kind == kind && d.Target == target && d.Option == option }),
		"%s of %q with the option %q among %q", kind, target, option, e.denied)
	return e
}

func (e explained) deniesNothing() {
	e.t.Helper()
	e.saysNothing().check(len(e.denied) == 0, "no denial, and not %q", e.denied)
}

func (e explained) firstOption() string {
	e.t.Helper()
	if len(e.denied) == 0 {
		e.t.Fatalf("nothing was denied\n%v", e.Outcome)
	}
	return e.denied[0].Option
}

// options returns those in the last line of stderr.
func (e explained) options() string {
	e.t.Helper()
	lines := strings.Split(strings.TrimSuffix(e.Stderr, "\n"), "\n")
	rest, isLast := strings.CutPrefix(lines[len(lines)-1], "lockrun: to allow this, ")
	if !isLast {
		e.t.Fatalf("the last line has no options\n%v", e.Outcome)
	}
	_, options, _ := strings.Cut(rest, ": ")
	return options
}

// paste has a shell run lockrun with some options as text, and then args.
func (c *caller) paste(options string, args ...string) outcome {
	c.t.Helper()
	return c.finish(c.program(slices.Concat(c.wrapper, []string{"bash", "-c", `"$LOCKRUN" ` + options + ` "$@"`, "bash"}, args)...))
}

func inEachIsolation(t *testing.T, test func(c *caller, isolation string)) {
	t.Parallel()
	for _, name := range []string{"namespaces", "landlock"} {
		t.Run(name, func(t *testing.T) {
			if name == "namespaces" {
				needMounts(t)
			} else if landlockABI() == 0 {
				t.Skip("needs Landlock")
			}
			test(newCaller(t), "--isolation="+name)
		})
	}
}

func TestWhyCuresFiles(t *testing.T) {
	inEachIsolation(t, func(c *caller, isolation string) {
		input, out := c.write(c.top+"/in/data", "data\n"), c.mkdir(c.top+"/out")
		tool := c.writeProgram(c.top+"/tools/tool", "#!/bin/sh\necho tool\n")
		args := shell(fmt.Sprintf("cat %s; %s; echo x > %s/new; mkdir made; test -d made", input, tool, out), isolation)
		e := c.why(args...).denies("read", input, "-r "+input).denies("execute", tool, "-r "+tool).
			denies("write", out+"/new", "-w "+out).denies("write", c.dir+"/made", "-w "+c.dir)
		e.exits(1).hasStdout("").check(len(e.denied) == 4, "no other denial than those four: %q", e.denied)
		c.wantNoFile(out + "/new")
		c.paste("--why "+e.options(), args...).prints("data\ntool\n").saysNothing()
		c.wantFile(out+"/new", "x\n")
	})
}

func TestWhyFollowsLinksAndInterpreters(t *testing.T) {
	skipIfShortOnAMD64(t)
	inEachIsolation(t, func(c *caller, isolation string) {
		target := c.write(c.top+"/in/data", "data\n")
		interpreter := c.writeProgram(c.top+"/tools/sh", testbed.ReadFile(c.t, "/bin/dash"))
		program := c.writeProgram(c.top+"/tools/program", "#!"+interpreter+"\necho program\n")
		c.writeProgram("script", "#!"+interpreter+"\necho script\n")
		testbed.Must(c.t, unix.Symlink("../../in/data", c.path("link")))
		for want, command := range map[string][]string{"data\n": {"cat", "link"}, "script\n": {"./script"}, "program\n": {program}} {
			args := append([]string{isolation, "--"}, command...)
			e := c.why(args...)
			e.hasStdout("")
			c.paste(e.options(), args...).prints(want)
			if want == "data\n" {
				e.denies("read", target, "-r "+target)
			}
		}
	})
}

func TestWhyMergesOptionsThatWouldConflict(t *testing.T) {
	skipIfShort(t)
	inEachIsolation(t, func(c *caller, isolation string) {
		file := c.write(c.top+"/data/file", "1\n")
		args := shell(fmt.Sprintf("cat %s; rm %[1]s", file), isolation)
		e := c.why(args...).denies("read", file, "-r "+file)
		e.check(e.options() == "-w "+c.top+"/data", "only the wider option")
		c.paste(e.options(), args...).prints("1\n")
		c.wantNoFile(file)
	})
}

func TestWhyQuotesHostileNames(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	args := []string{"--", "cat"}
	for _, name := range []string{"a b", "it's", "$(touch pwned)", "`touch pwned`;", "new\nline\n", "\x1b[2J\xff'", `back\slash`, "*", "colon:/inner", "é!x"} {
		args = append(args, c.write(c.top+"/in/"+name, "x"))
	}
	e := c.why(args...)
	c.paste(e.options(), args...).prints("xxxxxxxxxx")
	c.wantNoFile("pwned")
	e.check(len(e.messages()) == 11 && !strings.Contains(strings.Join(e.messages(), ""), "\x1b"), "a plain line for each name, and the last")
}

func TestWhyWarnsOfCredentials(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	key := c.write(c.home+"/.ssh/id_ed25519", "key")
	c.write(c.top+"/backup/old/.aws/credentials", "key")
	c.write(c.home+"/.config/gh/hosts.yml", "token")
	moved := c.write(c.top+"/dotfiles/kube/config", "token")
	testbed.Must(t, unix.Symlink(c.top+"/dotfiles/kube", c.home+"/.kube"))
	testbed.Must(t, unix.Symlink(c.home+"/.ssh", c.top+"/innocent"))
	for script, exposed := range map[string]string{
		"cat " + key: ".ssh", "ls " + c.top + "/innocent/": ".ssh", "ls " + c.top + "/backup": ".aws",
		"ls " + c.home + "/.config": ".config/gh", "echo > " + c.home + "/.config/new": ".config/gh", "cat " + moved: "kube",
	} {
		e := c.why(shell(script)...)
		e.hasInStderr("warning: ").check(e.firstOption() != "" && strings.Contains(e.denied[0].Warning, exposed), "a warning of %s in %q", exposed, e.denied)
	}
	if isRoot() {
		c.why(shell("echo > /usr/lib/new")...).hasInStderr("warning: ")
	}
	plain := c.write(c.top+"/plain/file", "")
	e := c.why("--", "cat", plain).denies("read", plain, "-r "+plain)
	e.check(!strings.Contains(e.Stderr, "warning"), "no warning")
}

func TestWhyIsQuietForOrdinaryCommands(t *testing.T) {
	skipIfShortOnAMD64(t)
	inEachIsolation(t, func(c *caller, isolation string) {
		for _, name := range []string{".gitconfig", ".bashrc", ".npmrc", ".cache/tool/entry"} {
			c.write(c.home+"/"+name, "")
		}
		c.write("module.py", "")
		c.write("main.c", "int main() {}")
		c.outside("git init -q").exits(0)
		c.why(shell(`set -e; python3 -c 'import module, ssl'; cc -o "${TMPDIR:-/tmp}/main" main.c; git status; ls -l; bash -c id; node -e 1
			mkdir -p ~/.cache/tool; echo > ~/.cache/tool/entry`, isolation)...).deniesNothing()
		c.why(shell("cat missing /no/such/file", isolation)...).deniesNothing()
	})
}

func TestWhyNamesSystemCalls(t *testing.T) {
	inEachIsolation(t, func(c *caller, isolation string) {
		profile := c.write("profile.json", `{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [
			{"names": ["getpgid"], "action": "SCMP_ACT_ERRNO", "errnoRet": 13}, {"names": ["getsid"], "action": "SCMP_ACT_KILL_PROCESS"}]}`)
		c.probeInside([]string{isolation, "--why"}, "user-namespace").prints("EPERM\n").hasInStderr("denied the system call ")
		options := []string{isolation, "--why", "--result", c.top + "/why.json", "--seccomp", profile}
		c.readDenied(c.probeInside(options, "syscall", strconv.Itoa(unix.SYS_GETPGID)).prints("EACCES\n")).denies("syscall", "getpgid", "--seccomp FILE")
		c.readDenied(c.probeInside(options, "syscall", strconv.Itoa(unix.SYS_KEYCTL)).prints("EPERM\n")).denies("syscall", "keyctl", "")
		c.probeInside(options, "syscall", strconv.Itoa(unix.SYS_GETSID)).exits(128 + int(unix.SIGSYS))
	})
}

func TestWhyChangesNoOutcome(t *testing.T) {
	skipIfShortOnAMD64(t)
	inEachIsolation(t, func(c *caller, isolation string) {
		c.write("file", "")
		args := python(`
import ctypes, os, socket, sys
libc = ctypes.CDLL(None, use_errno=True)
for name, call in dict(
    read=lambda: open("`+c.write(c.top+"/outside", "")+`"), write=lambda: open("file", "w"), chmod=lambda: os.chmod("file", 0o600),
    setuid=lambda: os.open(os.environ["HOME"] + "/x", os.O_CREAT, 0o4755), chown=lambda: os.chown(os.environ["HOME"], 7, 7),
    chroot=lambda: os.chroot("."), rename=lambda: os.rename("file", "other"), shm=lambda: os.open("/dev/shm/x", os.O_RDWR | os.O_CREAT | os.O_EXCL),
    socket=lambda: socket.create_connection(("127.0.0.1", 9)), vsock=lambda: socket.socket(socket.AF_VSOCK),
).items():
    try: call(); print(name, "ok")
    except OSError as error: print(name, error.errno)
for number in (`+fmt.Sprint(unix.SYS_MOUNT, ",", unix.SYS_BPF, ",", unix.SYS_CLONE3, ",", unix.SYS_OPENAT2, ",", unix.SYS_IO_URING_SETUP, ",", unix.SYS_OPENAT)+`, 1000):
    print(number, libc.syscall(number, 0, 0, 0, 0, 0, 0), ctypes.get_errno())`, isolation)
		c.why(args...).prints(c.run(args...).exits(0).Stdout)
	})
}

func TestWhyCausesNoEINTR(t *testing.T) {
	if runtime.GOARCH != "amd64" {
		t.Skip("only on amd64 can a call be restarted")
	}
	inEachIsolation(t, func(c *caller, isolation string) {
		rounds := 200
		if testing.Short() {
			rounds = 20
		}
		c.why(shell(fmt.Sprintf(`for i in $(seq %d); do : & for j in 1 2 3 4 5 6; do test -e /usr || echo lost; done; done; wait`, rounds), isolation)...).prints("")
		if testing.Short() {
			return
		}
		// An open that really blocks must still be interrupted, and a debugger must still be able to attach.
		c.why(python(`
import ctypes, os, signal
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
for _ in range(5000): os.stat("/usr")
libc, fifo = ctypes.CDLL(None, use_errno=True), os.environ["HOME"] + "/fifo"
os.mkfifo(fifo)
print(libc.open(fifo.encode(), os.O_RDONLY), ctypes.get_errno(), flush=True)
signal.setitimer(signal.ITIMER_REAL, 0)
if not (child := os.fork()): os.kill(os.getpid(), signal.SIGSTOP); os._exit(libc.ptrace(0, 0, 0, 0) & 1)
print(os.WIFSTOPPED(os.waitpid(child, os.WUNTRACED)[1]))
os.kill(child, signal.SIGCONT)
print(os.waitpid(child, 0)[1])
if not (child := os.fork()): os._exit(0)
print(os.waitpid(child, 0)[1])`, isolation)...).prints("-1 4\nTrue\n0\n0\n")
	})
}

func TestWhyNamesLookups(t *testing.T) {
	needMounts(t)
	c := newCaller(t)
	c.why("--", "getent", "hosts", "site.test").denies("network", "site.test", "--allow-host site.test").exits(2)
}

func TestWhyCuresRefusedHosts(t *testing.T) {
	skipIfShort(t)
	needMounts(t)
	n := newOnline(t)
	for target, option := range map[string]string{
		"site.test:80": "--allow-host site.test", "203.0.113.11:8080": "--allow-host 203.0.113.11:8080",
		"[2001:db8::10]:80": "--allow-host '[2001:db8::10]:80'", "127.0.0.1:80": "--allow-host 127.0.0.1:80",
	} {
		for _, options := range [][]string{nil, allowing("other.test")} {
			args := slices.Concat(options, []string{"--", "curl", "-s", "-o", "/dev/null", "http://" + target})
			e := n.why(args...)
			e.check(e.Code != 0 && e.firstOption() == option && e.options() == option, "a failure, and only %s", option)
			n.paste("--why "+e.options(), args...).exits(0).saysNothing()
		}
	}
	// The host listens there too, but the command reaches its own server.
	n.why(python(`import socket; s = socket.create_server(("127.0.0.1", 8080)); socket.create_connection(("127.0.0.1", 8080))`)...).deniesNothing()
	n.why("--isolation=landlock", "--", "curl", "-s", "http://127.0.0.1").denies("network", "the network", "--net host")
}

func TestWhyCuresUnixSockets(t *testing.T) {
	skipIfShortOnAMD64(t)
	inEachIsolation(t, func(c *caller, isolation string) {
		if landlockABI() < 9 {
			c.t.Skip("needs Landlock's rules for Unix sockets")
		}
		for _, path := range []string{c.top + "/s", c.dir + "/s"} {
			listener, err := net.Listen("unix", path)
			testbed.Must(c.t, err)
			c.t.Cleanup(func() { _ = listener.Close() })
			args := python(`import socket; socket.socket(socket.AF_UNIX).connect("`+path+`")`, isolation)
			e := c.why(args...).denies("network", path, "-r "+path)
			e.exits(1).hasInStderr("warning: ")
			c.paste("--why "+e.options(), args...).exits(0).saysNothing()
		}
	})
}

func TestWhyWithCow(t *testing.T) {
	needMounts(t)
	c := newCaller(t)
	c.write("dir/file", "x")
	outside := c.write(c.top+"/outside", "")
	// Unlike mv, this does not copy a directory that it cannot rename.
	e := c.why("--cow", ".", "--", "perl", "-e", `rename "dir", "moved" or die $!; print <moved/*>; open F, $ARGV[0]`, outside).denies("read", outside, "-r "+outside)
	e.prints("moved/file").check(len(e.denied) == 1, "one denial")
}

func TestWhyOnAnImage(t *testing.T) {
	skipIfShort(t)
	needMounts(t)
	c := newCaller(t)
	c.importImage("{}")
	outside := c.write(c.top+"/outside", "x")
	args := shell("/usr/bin/git; echo > /new; echo > new; cat "+outside, "--image", "app")
	e := c.why(args...).denies("read", outside, "-r "+outside).denies("write", c.dir+"/new", "-w "+c.dir)
	e.check(len(e.denied) == 2, "nothing of the host's system")
	c.paste(e.options(), args...).prints("x")
}

func TestWhyInBoxes(t *testing.T) {
	inEachIsolation(t, func(c *caller, isolation string) {
		outside := c.write(c.top+"/outside", "x")
		b := c.newBox(isolation)
		e := b.why("exec", "--why", "--", "cat", outside).denies("read", outside, "-r "+outside)
		e.exits(1).hasInStderr("create the box with: ").check(e.options() == "-r "+outside, "that option last")
		if testing.Short() {
			return
		}
		b.do("sh", "kept=1; cat "+outside).exits(1)
		b.why("sh", "--why", "echo $kept; cat "+outside).denies("read", outside, "-r "+outside).hasStdout("1\n")
		b.why("sh", "--why", "echo $kept > file").deniesNothing()
		b.do("sh", "cat file; cat < "+outside+" || true").prints("1\n").saysNothing()

		always := c.newBox(isolation, "--why")
		always.why("exec", "--", "cat", outside).denies("read", outside, "-r "+outside)
		always.why("sh", "cat "+outside).denies("read", outside, "-r "+outside)
		job := strings.TrimSpace(always.do("exec", "--detach", "--", "cat", outside).Stdout)
		e = always.why("wait", job).denies("read", outside, "-r "+outside)
		e.check(e.options() == "-r "+outside, "that option last")
		if isolation == "--isolation=namespaces" {
			b.exec("getent hosts earlier.test")
			e = b.why("exec", "--why", "--", "getent", "hosts", "site.test").denies("network", "site.test", "--allow-host site.test")
			e.check(len(e.denied) == 1, "only this command's lookup")
		}
	})
}

func TestWhyIsMentionedOnATerminal(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	b := c.newBox()
	for _, test := range []struct {
		args     []string
		mentions int
	}{
		{shell("exit 3"), 1}, {[]string{"box", "exec", b.name, "--", "false"}, 1}, {[]string{"box", "sh", b.name, "false"}, 1},
		{shell("true"), 0}, {shell("exit 3", "--why"), 0}, {shell("sleep 9", "-t", "0.1"), 0}, {shell("kill -INT $$"), 0}, {shell("true", "-r", "missing"), 0},
	} {
		term := testbed.NewTerminal(t)
		o := c.wait(term.Start(c.program(slices.Concat([]string{"sh", "-c", `"$LOCKRUN" "$@"; echo ended`, "sh"}, test.args)...)))
		screen := term.Expect("ended")
		o.check(strings.Count(screen, "--why") == test.mentions, "%d mentions for %q in %q", test.mentions, test.args, screen)
	}
	c.inside("exit 3").exits(3).saysNothing()
	b.exec("exit 3").exits(3).saysNothing()
}
