package integration

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/test/testbed"
)

func TestNamespacesDifferFromTheCallers(t *testing.T) {
	c := newCaller(t)
	for _, kind := range []string{"user", "mnt", "pid", "net", "ipc", "uts", "cgroup"} {
		own, err := os.Readlink("/proc/self/ns/" + kind)
		testbed.Must(t, err)
		o := c.run("--", "readlink", "/proc/self/ns/"+kind)
		o.check(strings.HasPrefix(o.Stdout, kind+":[") && o.Stdout != own+"\n", "another namespace than %s", own)
	}
	c.inside("cut -d: -f3 /proc/self/cgroup | sort -u").prints("/\n")
}

func TestNoPrivileges(t *testing.T) {
	c := newCaller(t)
	for _, options := range [][]string{nil, {"-u", "0"}, c.allowAll()} {
		c.inside(`{ grep ^Cap /proc/self/status; grep ^CapPrm /proc/1/status; } | cut -f2 | sort -u; grep -E '^(NoNewPrivs|Seccomp):' /proc/self/status`, options...).
			prints("0000000000000000\nNoNewPrivs:\t1\nSeccomp:\t2\n")
	}
}

func TestRootsOtherGroupsAreDropped(t *testing.T) {
	skipIfShort(t)
	needRoot(t)
	c := newCaller(t)
	const asMember, count = "setpriv --groups=4321,4322 ", "grep ^Groups /proc/self/status | cut -f2 | wc -w"
	c.outside(asMember + count).prints("2\n")
	c.outside(asMember + "$LOCKRUN -- " + count).prints("0\n")
}

func TestInheritedDescriptorsAreClosed(t *testing.T) {
	c := newCaller(t)
	c.write(c.home+"/secret", "text")
	const open = `exec 3<~/secret 4<~ 200<~/secret; `
	c.outside(open + `cat /proc/self/fd/3 /proc/self/fd/4/secret /proc/self/fd/200`).prints("texttexttext")
	c.outside(open + `$LOCKRUN -- sh -c 'ls /proc/$$/fd; cat /proc/1/fd/3 /proc/1/fd/4/secret /proc/1/fd/200'`).hasStdout("0\n1\n2\n")
	c.outside(`$LOCKRUN -- cat /proc/self/fd/0/secret < ~`).isRefused("stdin", "directory")
}

func TestCommandCannotReachOtherProcesses(t *testing.T) {
	c := newCaller(t)
	c.inside(fmt.Sprint("kill -0 ", os.Getpid())).fails("No such process")
	c.outside(fmt.Sprint("kill -0 ", os.Getpid())).exits(0)
	c.inside("cat /proc/1/exe").fails("Permission denied")
	c.inside("kill -KILL 1; kill -STOP 1; kill -TERM 1; sleep 0.1; echo alive").prints("alive\n")
}

// A read-only mount does not stop writing to a FIFO, nor to a file reached through a descriptor.
func TestLandlockRefusesWhatMountsAllow(t *testing.T) {
	if landlockABI() == 0 {
		t.Skip("this kernel has no Landlock")
	}
	c := newCaller(t)
	testbed.Must(t, unix.Mkfifo(c.path("fifo"), 0o600))
	c.probeInside([]string{"-r", ".:/work"}, "open-to-write", "fifo").prints("EACCES\n")
	c.probeInside([]string{"-w", ".:/work"}, "open-to-write", "fifo").prints("ok\n")

	input := testbed.WriteFile(t, c.home+"/input", "original", 0o666)
	for _, script := range []string{"(echo changed >> /dev/stdin)", c.probePath() + " truncate /dev/stdin"} {
		c.outside("$LOCKRUN -r " + c.probePath() + " -- sh -c 'echo ran; " + script + " > /dev/null; true' < " + input).prints("ran\n")
		c.wantFile(input, "original")
		c.outside("cp " + input + " copy; { " + script + "; } < copy; cmp -s copy " + input).exits(1)
	}
}
