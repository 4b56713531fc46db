package integration

import (
	"testing"
)

func TestOnHostRunsOrdinaryPrograms(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	for program, script := range map[string]string{
		"zsh":        "zsh -c 'cat <<<hi; cat =(echo there)'",
		"mktemp":     `f=$(mktemp -d) && echo a > $f/a && cat $f/a && rm -r $f`,
		"sort":       "seq 20000 | sort -S 16k | tail -1",
		"ssh-keygen": `f=$(mktemp -d) && ssh-keygen -q -t ed25519 -N '' -f $f/key && ls $f && rm -r $f`,
		"python3": `python3 -c 'import ctypes, multiprocessing
libc = ctypes.CDLL(None); libc.tmpfile.restype = ctypes.c_void_p
print(libc.tmpfile() is not None, multiprocessing.Pool(2).map(abs, [-1]))'`,
	} {
		t.Run(program, func(t *testing.T) {
			needPrograms(t, "/usr/bin/"+program)
			c := newCaller(t)
			c.inside(script, onHost()...).prints(c.outside(script).exits(0).Stdout).saysNothing()
		})
	}
}

// makeFilesUnderSignals fails if a signal interrupts a call, as it can one that waits for the broker.
const makeFilesUnderSignals = `
import ctypes, os, signal, tempfile
libc = ctypes.CDLL(None) # unlike os.open, it does not try again
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.0005, 0.0005)
for _ in range(500):
    os.close(libc.open(tempfile.mkdtemp(dir=os.environ["TMPDIR"]).encode() + b"/f", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
signal.setitimer(signal.ITIMER_REAL, 0)`

func TestOnHostMakesFilesWithoutInterruption(t *testing.T) {
	skipIfShort(t)
	newCaller(t).run(python(makeFilesUnderSignals, onHost()...)...).exits(0)
}

func TestOnHostRunsLeakSanitizer(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	c.write("leak.c", "#include <stdlib.h>\nint main(int count, char **) { for (int i = 1; i < count; i++) malloc(9); }\n")
	if c.outside("cc -w -fsanitize=address leak.c -o leak && ./leak").Code != 0 {
		t.Skip("AddressSanitizer does not work on this host")
	}
	c.inside("./leak", onHost()...).prints("").saysNothing()
	c.inside("./leak a b c", onHost()...).fails("byte(s) leaked").saysNothing()
}

// traceParent attaches to its parent, and asks for it to be stopped at its exit.
// It also attaches to its grandparent, which is one of lockrun's processes.
const traceParent = `
import ctypes, os
libc, parent, above = ctypes.CDLL(None), os.getpid(), os.getppid()
libc.prctl(0x59616d61, ctypes.c_long(-1), 0, 0, 0) # for Yama
if os.fork() == 0:
    ATTACH, DETACH, SETOPTIONS, SEIZE, TRACEEXIT = 16, 17, 0x4200, 0x4206, 0x40
    attached = libc.ptrace(ATTACH, parent, 0, 0) == 0 and os.waitpid(parent, 0x40000000)[0] == parent
    print(attached, libc.ptrace(SETOPTIONS, parent, 0, TRACEEXIT), flush=True)
    libc.ptrace(DETACH, parent, 0, 0)
    os._exit(libc.ptrace(SEIZE, above, 0, 0) == 0)
print("reached" if os.wait()[1] else "refused")`

func TestOnHostTracerCannotKeepItsParentAlive(t *testing.T) {
	c := newCaller(t)
	if !lacksNamespaces() {
		c.run(python(traceParent)...).prints("True 0\nrefused\n")
	}
	c.run(python(traceParent, onHost()...)...).prints("True -1\nrefused\n")
	c.newBox(onHost()...).do("exec", python(traceParent)...).prints("True -1\nrefused\n")
}

// traceManyOrphans leaves a tracer that waits for none of its tracees. Their ids fill more than a page of the init's list of children.
const traceManyOrphans = `
import ctypes, os, subprocess, time
ready, tell = os.pipe()
if os.fork() == 0:
    os.setsid()
    libc, SEIZE, size = ctypes.CDLL(None), 0x4206, 0
    while size <= 4096:
        shell = subprocess.Popen("for i in $(seq 200); do sleep 60 & echo $!; done; echo; read _", shell=True, stdin=-1, stdout=-1, start_new_session=True)
        for line in iter(shell.stdout.readline, b"\n"):
            assert libc.ptrace(SEIZE, int(line), 0, 0) == 0
            size += len(line)
        shell.stdin.close()
        shell.wait()
    os.write(tell, b"traced")
    time.sleep(30)
    print("outlived", flush=True)
    os._exit(0)
os.close(tell)
print(os.read(ready, 6).decode())`

func TestOnHostKillsATracerBehindManyZombies(t *testing.T) {
	skipIfShort(t)
	newCaller(t).run(python(traceManyOrphans, onHost("--pids", "2000")...)...).prints("traced\n")
}

func TestOnHostNamesTheLimitThatACommandMet(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	for name, test := range map[string]struct{ program, script, words string }{
		"mkstemp":     {"mktemp", "mktemp -p /t'm'p", "/tmp is closed"},
		"mkdtemp":     {"mktemp", "mktemp -d -p /var/tmp", "/var/tmp is closed"},
		"redirection": {"sh", "echo > /tmp/lockrun-test-file", "/tmp is closed"},
		"netlink":     {"node", "node -e 'os.networkInterfaces()'", "netlink socket"},
		"loopback":    {"python3", `python3 -c 'import socket; socket.create_server(("127.0.0.1", 0))'`, "--net host"},
		"Java":        {"javac", `cd; echo 'class T { public static void main(String[] a) throws Exception { java.nio.file.Files.createTempDirectory("t"); } }' > T.java; java T.java`, "java.io.tmpdir"},
		"IPC":         {"ipcmk", "ipcmk -M 100", "System V IPC"},
		"xattr":       {"python3", `cd; touch f; python3 -c 'import os; os.setxattr("f", "user.a", b"b")'`, "extended attribute"},
	} {
		t.Run(name, func(t *testing.T) {
			needPrograms(t, "/usr/bin/"+test.program)
			c := newCaller(t)
			if !lacksNamespaces() && name != "xattr" { // tmpfs has user attributes only from Linux 6.6
				c.inside(test.script).exits(0)
			}
			c.inside(test.script, onHost()...).fails("").says(test.words, "--isolation landlock")
		})
	}
}

func TestOnHostBlamesNoLimitThatWasNotMet(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	c.write("file", "text")
	c.inside(`cp -a file ~; sed -i s/t/n/ ~/file; id; mktemp; ls `+c.dir+`/nope "$TMPDIR"`, onHost()...).exits(2).saysNothing()
	c.inside("ipcmk -M 100; true", onHost()...).exits(0).saysNothing()
	c.write("script", "echo > /tmp/lockrun-test-file\n")
	c.run(append(onHost(), "--", "sh", "script")...).fails("").says("/tmp/lockrun-test-file")

	b := c.newBox(onHost()...)
	for _, run := range []func(string) outcome{func(s string) outcome { return b.exec(s) }, func(s string) outcome { return b.do("sh", s) }} {
		run("ipcmk -M 100").fails("").says("System V IPC")
		run("false").exits(1).saysNothing()
		run("echo > /tmp/lockrun-test-file").fails("").says("/tmp is closed")
	}
}
