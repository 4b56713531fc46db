package integration

import (
	_ "embed"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/test/testbed"
)

//go:embed testdata/attempts.py
var attemptsProgram string

func onHost(options ...string) []string {
	return append([]string{"--isolation", "landlock"}, options...)
}

func attempts(group string, args ...string) []string {
	return append([]string{"python3", "-c", attemptsProgram, group}, args...)
}

// wantAll checks that every line of testdata/attempts.py's output has this outcome.
func (o outcome) wantAll(want string) {
	o.t.Helper()
	o.exits(0).check(o.Stdout != "" && strings.Count(o.Stdout, " "+want+"\n") == strings.Count(o.Stdout, "\n"), "every attempt %s", want)
}

func (c *caller) attemptOnHost(options []string, group string, args ...string) outcome {
	c.t.Helper()
	return c.run(slices.Concat(onHost(options...), []string{"--"}, attempts(group, args...))...)
}

func TestOnHostUsesNoNamespace(t *testing.T) {
	c := newCaller(t)
	const show = "readlink /proc/self/ns/user /proc/self/ns/mnt /proc/self/ns/pid /proc/self/ns/net"
	o, r := c.runForResult("exit", shell(show+"; grep -E '^(CapEff|CapPrm|NoNewPrivs)' /proc/self/status | cut -f2", onHost()...)...)
	o.prints(c.outside(show).Stdout + "0000000000000000\n0000000000000000\n1\n")
	o.check(r.Enforced.Isolation == "landlock" && r.Enforced.LandlockABI == landlockABI() && r.Enforced.Seccomp, "the mode in %+v", r)
	o.check((len(r.Degraded) > 0) == isRoot(), "nothing degraded but root's own files in %+v", r)
}

func TestOnHostChangesOnlyWritablePaths(t *testing.T) {
	c := newCaller(t)
	for _, dir := range []string{c.dir, c.home + "/unshared"} {
		file := c.write(dir+"/file", "text")
		before := c.stat(file)
		c.attemptOnHost(nil, "files", file).wantAll("refused")
		if after := c.stat(file); after.Ctim != before.Ctim {
			t.Errorf("%s changed from %+v to %+v", file, before, after)
		}
		c.attemptOnHost([]string{"-w", dir}, "files", file).wantAll("allowed")
	}
	outside := c.write(c.home+"/outside", "text")
	c.inside("ln -s "+outside+" link; chmod 600 link; touch -c link; cat link; ln "+outside+" hard", onHost("-w", ".")...).hasStdout("").fails("")
	if stat := c.stat(outside); stat.Mode&0o777 != 0o644 || stat.Nlink != 1 {
		t.Errorf("a link led a change to %s: %+v", outside, stat)
	}
}

func TestOnHostCopiesKeepModesAndTimes(t *testing.T) {
	c := newCaller(t)
	c.writeProgram("tree/deep/tool", "text")
	c.outside("ln -s tool tree/deep/link; touch -h -d 2001-02-03 tree/deep/*").exits(0)
	const list = `stat -c '%n %a %Y' deep/*`
	c.inside(`cp -a tree ~/copy && cd ~/copy && tar c deep | tar x -C "$TMPDIR" && cd "$TMPDIR" && `+list, onHost()...).
		prints(c.outside("cd tree; " + list).Stdout)
}

func TestOnHostPrivateSpace(t *testing.T) {
	c := newCaller(t)
	c.setenv("TMPDIR", c.mkdir(c.top+"/tmp"))
	left := func() []string {
		entries, _ := filepath.Glob(c.top + "/tmp/*")
		return entries
	}
	const fill = `mkdir -p ~/a/b && touch ~/a/b/file "$TMPDIR/file" && chmod 0 ~/a/b ~/a && echo ready`
	c.inside(fill+"; touch "+c.top+"/tmp/file /dev/shm/lockrun-test", onHost()...).hasStdout("ready\n").fails("Permission denied")
	if entries := left(); len(entries) > 0 {
		t.Errorf("left %q", entries)
	}

	process := testbed.Start(t, c.lockrun(shell(fill+"; sleep 600", onHost()...)...))
	process.Await("ready")
	c.inside("ls "+left()[0]+"/files/tmp", onHost()...).fails("Permission denied")
	process.Signal(unix.SIGKILL)
	testbed.WaitFor(t, "the private directory to go", func() bool { return len(left()) == 0 })

	c.inside(`dir=$TMPDIR/$(printf '\377'); mkdir $dir; head -c 8M /dev/zero > $dir/file; chmod 0 $dir; sleep 600`, onHost("--disk", "2M")...).exits(137).says("2M", "--disk").hasInStderr("degraded")
	if entries := left(); len(entries) > 0 {
		t.Errorf("left %q", entries)
	}
}

func TestOnHostDeepTreeIsNoFullDisk(t *testing.T) {
	c := newCaller(t)
	const deep = `mkdir -p ~/$(printf 'd/%.0s' $(seq 600)); `
	c.inside(deep+"exit 3", onHost("--disk", "8M")...).exits(3).saysNothing()
	c.inside(deep+`cd ~/$(printf 'd/%.0s' $(seq 600)); head -c 7M /dev/zero | tee a > b; sleep 600`, onHost("--disk", "8M")...).exits(137).says("8M", "--disk")
}

const fillSharedMemory = `
import _posixshmem as shm, os, time
for name in "abc": os.write(shm.shm_open("/" + name, os.O_RDWR | os.O_CREAT), bytes(3 << 20))
time.sleep(30)`

func TestOnHostCountsSharedMemory(t *testing.T) {
	newCaller(t).run(python(fillSharedMemory, onHost("--disk", "4M")...)...).exits(137).says("--disk")
}

func TestOnHostSharedMemoryIsPrivate(t *testing.T) {
	c := newCaller(t)
	name := filepath.Base(c.top)
	testbed.WriteFile(t, "/dev/shm/"+name, "host's", 0o600)
	t.Cleanup(func() { os.Remove("/dev/shm/" + name) })
	c.run(python(`
import _posixshmem as shm, os, sys
os.write(shm.shm_open("/`+name+`", os.O_RDWR | os.O_CREAT | os.O_EXCL), b"own")
print(os.read(shm.shm_open("/`+name+`", os.O_RDONLY), 9).decode())
shm.shm_unlink("/`+name+`")`, onHost()...)...).prints("own\n")
	c.wantFile("/dev/shm/"+name, "host's")
}

func TestOnHostNetwork(t *testing.T) {
	c := newCaller(t)
	port := fmt.Sprint(listen(t, "tcp", "127.0.0.1:0").(*net.TCPAddr).Port)
	c.attemptOnHost(nil, "network", port).wantAll("refused")
	c.attemptOnHost(hostNetwork, "network", port).wantAll("allowed")

	stream, datagram, abstract := c.path("stream"), c.path("datagram"), "@"+c.top
	listen(t, "unix", stream)
	listen(t, "unix", abstract)
	packets, err := net.ListenPacket("unixgram", datagram)
	testbed.Must(t, err)
	t.Cleanup(func() { _ = packets.Close() })
	c.finish(c.program(attempts("sockets", stream, datagram, abstract)...)).wantAll("allowed")
	for _, options := range [][]string{nil, hostNetwork} {
		c.attemptOnHost(options, "sockets", stream, datagram, abstract).wantAll("refused")
	}
}

func TestOnHostReachesOnlyItsOwnProcesses(t *testing.T) {
	c := newCaller(t)
	_, pid := startVictim(t)
	c.finish(c.program(attempts("processes", pid)...)).wantAll("allowed")
	c.attemptOnHost(nil, "processes", pid).wantAll("refused")
	c.attemptOnHost(nil, "processes", "child").wantAll("allowed")
	c.inside("kill -0 $PPID", onHost()...).fails("not permitted")
}

func TestOnHostLeavesOtherTerminalsAlone(t *testing.T) {
	c := newCaller(t)
	name, err := os.Readlink(fmt.Sprint("/proc/self/fd/", testbed.NewTerminal(t).Peer.Fd()))
	testbed.Must(t, err)
	c.outside("echo > " + name).exits(0)
	c.inside("echo > "+name, onHost()...).fails("Permission denied")
}

// The program keeps forking and exiting, so each process lives only for a moment, in a session of its own.
func TestOnHostEndsAProcessThatKeepsMoving(t *testing.T) {
	c := newCaller(t)
	runner := testbed.CompileC(t, `
#include <stdio.h>
#include <time.h>
#include <unistd.h>
int main(void) {
	puts("ready"), fflush(stdout);
	for (time_t end = time(NULL) + 100; time(NULL) < end; setsid())
		if (fork() > 0) _exit(0);
	puts("survived");
}`)
	// The pipe to cat closes only once every process is gone.
	c.outside(`$LOCKRUN --isolation landlock -r ` + runner + ` -- sh -c '` + runner + `; sleep 0.5' | cat`).prints("ready\n")
}

// Each trick tries to keep the init from killing the sandbox's processes.
func TestOnHostEndsEverythingAtTheDeadline(t *testing.T) {
	c := newCaller(t)
	program := testbed.CompileC(t, `
#include <signal.h>
#include <stdio.h>
#include <sys/ptrace.h>
#include <unistd.h>
int main(int argc, char **argv) {
	pid_t parent = getpid();
	alarm(100);
	if (fork() == 0) {
		alarm(100), setsid();
		if (argv[1][0] == 't')
			ptrace(PTRACE_SEIZE, parent, 0, PTRACE_O_TRACEEXIT), sleep(90);
		else
			while (kill(parent, SIGSTOP) == 0 && kill(parent, SIGCONT) == 0);
	}
	sleep(90);
	puts("survived");
}`)
	for _, trick := range []string{"trace", "stop"} {
		c.outside(`$LOCKRUN --isolation landlock -t 2 -r ` + program + ` -- ` + program + ` ` + trick + ` | cat; echo ${PIPESTATUS[0]}`).prints("124\n")
	}
}

func TestOnHostEndsEverythingWhenItsInitIsKilled(t *testing.T) {
	c, sleep := newCaller(t), uniqueSleep()
	process := testbed.Start(t, c.lockrun(shell("echo $PPID > init; setsid "+sleep+" & echo ready; "+sleep, onHost("-w", ".")...)...))
	process.Await("ready")
	c.outside("kill -KILL $(cat init)").exits(0)
	c.wait(process).exits(137).saysNothing().check(len(processesRunning(sleep)) == 0, "no survivor")
}

func TestOnHostBrokerCannotBeReplaced(t *testing.T) {
	c := newCaller(t)
	// With no program the kernel answers EFAULT, before it looks for another listener.
	listen := fmt.Sprintf("import ctypes, errno; ctypes.CDLL(None, use_errno=True).syscall(%d, 1, 8, None); print(errno.errorcode[ctypes.get_errno()])", unix.SYS_SECCOMP)
	c.run(python(listen)...).prints("EFAULT\n")
	c.run(python(listen, onHost()...)...).prints("EBUSY\n")
}

func TestOnHostBrokerIsNotLedOutside(t *testing.T) {
	c := newCaller(t)
	c.setenv("TMPDIR", c.mkdir("tmp"))
	secret := c.write(c.home+"/private/secret", "text")
	c.run(python(`
import os
shm = os.environ["TMPDIR"] + "/../../shm"
os.rmdir(shm); os.symlink("`+filepath.Dir(secret)+`", shm)
print("replaced")
print(os.read(os.open("/dev/shm/secret", os.O_RDWR | os.O_NOFOLLOW), 9))`, onHost("-w", ".")...)...).hasStdout("replaced\n").fails("FileNotFoundError")

	nameless, err := os.Create(c.home + "/nameless")
	testbed.Must(t, errors.Join(err, os.Remove(c.home+"/nameless")))
	defer nameless.Close()
	change := fmt.Sprintf("import os; os.chmod('/proc/%d/fd/%d', 0)", os.Getpid(), nameless.Fd())
	c.run(python(change, onHost()...)...).fails("Error")
	c.finish(c.program("python3", "-c", change)).exits(0)
}

func TestOnHostBrokerFollowsNoLinkInSharedMemory(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	c.setenv("TMPDIR", c.mkdir("tmp"))
	const read = `
import os, sys
os.symlink(sys.argv[1], os.environ["TMPDIR"] + "/../../shm/link")
print(os.read(os.open("/dev/shm/link", os.O_RDWR | os.O_NOFOLLOW), 9))`
	secret := c.write(c.home+"/secret", "text")
	c.run(append(python(read, onHost("-w", ".")...), secret)...).hasStdout("").fails("symbolic links")
}

func TestOnHostCapsProcesses(t *testing.T) {
	c := newCaller(t)
	o := c.inside("for i in 1 2 3 4 5 6 7 8 9; do sleep 600 & done; wait", onHost("--pids", "5")...)
	o.says("5 processes", "--pids").check(o.Code != 0, "a failure")
}

func TestOnHostRefusesWhatNeedsNamespaces(t *testing.T) {
	c := newCaller(t)
	c.mkdir("sub")
	for word, options := range map[string]string{
		"--hide": "--hide sub", "--rootfs": "--rootfs sub", "--user": "-u 4321", ":/elsewhere": "-w .:/elsewhere", "--read": "-w . -r sub",
	} {
		c.inside("echo ran", onHost(strings.Fields(options)...)...).isRefused(word, "needs namespaces")
	}
	c.inside("echo ran", "--isolation", "chroot").isRefused("--isolation", "landlock")
}
