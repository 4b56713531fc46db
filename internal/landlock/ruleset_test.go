package landlock

import (
	"errors"
	"net"
	"os"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/nsexec"
	"github.com/lockrun/lockrun/internal/sys/procfd"
	"github.com/lockrun/lockrun/test/testbed"
)

func TestRightsByABI(t *testing.T) {
	for abi, want := range []struct {
		access Access
		scopes uint64
	}{{0, 0}, {0x1fff, 0}, {0x3fff, 0}, {0x7fff, 0}, {0x7fff, 0}, {0xffff, 0}, {0xffff, 3}, {0xffff, 3}, {0xffff, 3}, {0x1ffff, 3}} {
		if access, scopes := AllAccess(abi), AllScopes(abi); access != want.access || scopes != want.scopes {
			t.Errorf("ABI %d: got access %#x and scopes %#x", abi, access, scopes)
		}
	}
	if missing := AllAccess(ABIUnixSocket) &^ Write; missing != unix.LANDLOCK_ACCESS_FS_MAKE_CHAR|unix.LANDLOCK_ACCESS_FS_MAKE_BLOCK {
		t.Errorf("Write lacks %#x", missing)
	}
}

// confined is a process under a ruleset.
type confined struct {
	t    *testing.T
	plan *nsexec.Plan
}

// confine starts a process under a ruleset. Its stdio is three copies of the given file, or of the null device.
func confine(t *testing.T, r *Ruleset, stdio *os.File) (c confined, err error) {
	t.Helper()
	needABI(t, 1)
	if stdio == nil {
		stdio, err = os.Open(os.DevNull)
		testbed.Must(t, err)
		defer stdio.Close()
	}
	fd := int(stdio.Fd())
	executor, pid, err := nsexec.Spawn([]int{fd, fd, fd})
	testbed.Must(t, err)
	t.Cleanup(func() {
		executor.Close()
		nsexec.Reap(pid, nil)
	})
	plan := executor.Plan()
	plan.Call(unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1)
	r.Enforce(plan, plan.Open("/", unix.O_PATH).Result())
	return confined{t, plan}, plan.Run()
}

func mustConfine(t *testing.T, r *Ruleset, stdio *os.File) confined {
	t.Helper()
	c, err := confine(t, r, stdio)
	testbed.Must(t, err)
	return c
}

func needABI(t *testing.T, abi int) {
	t.Helper()
	if KernelABI() < abi {
		t.Skipf("needs Landlock ABI %d", abi)
	}
}

// expect runs a step, and checks that it fails with want, or succeeds if that is 0.
func (c confined) expect(want unix.Errno, what string, step nsexec.Step) {
	c.t.Helper()
	var result int
	c.plan.FetchValue(step.TolerateAll().Result(), &result)
	testbed.Must(c.t, c.plan.Run())
	if got := unix.Errno(max(-result, 0)); got != want {
		c.t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func (c confined) expectOpen(want unix.Errno, path string, flags int) {
	c.t.Helper()
	c.expect(want, "open "+path, c.plan.Open(path, flags))
}

func onPaths(rules ...PathRule) *Ruleset {
	return &Ruleset{HandledFS: AllAccess(KernelABI()), Paths: rules}
}

// newTree makes some directories, each with a file in it.
func newTree(t *testing.T, dirs ...string) string {
	top := testbed.TempDir(t)
	for _, dir := range dirs {
		testbed.Must(t, os.Mkdir(top+"/"+dir, 0o755))
		testbed.WriteFile(t, top+"/"+dir+"/file", "", 0o644)
	}
	return top
}

func TestPathRules(t *testing.T) {
	top := newTree(t, "read", "existing", "write", "single", "none")
	c := mustConfine(t, onPaths(
		PathRule{Path: top + "/read", Access: Read},
		PathRule{Path: top + "/existing", Access: WriteExisting},
		PathRule{Path: top + "/write", Access: Write},
		PathRule{Path: top + "/single/file", Access: Write}, // the kernel refuses a directory's rights on a file
	), nil)
	const denied = unix.EACCES
	for dir, want := range map[string]struct{ read, write, create unix.Errno }{
		"read":     {0, denied, denied},
		"existing": {denied, 0, denied},
		"write":    {0, 0, 0},
		"single":   {0, 0, denied},
		"none":     {denied, denied, denied},
	} {
		c.expectOpen(want.read, top+"/"+dir+"/file", unix.O_RDONLY)
		c.expectOpen(want.write, top+"/"+dir+"/file", unix.O_WRONLY)
		c.expectOpen(want.create, top+"/"+dir+"/new", unix.O_WRONLY|unix.O_CREAT)
	}
}

func TestOnlyHandledRightsAreRestricted(t *testing.T) {
	top := newTree(t, "write", "none")
	c := mustConfine(t, &Ruleset{HandledFS: unix.LANDLOCK_ACCESS_FS_WRITE_FILE, Paths: []PathRule{
		{Path: top + "/write", Access: Write}, {Path: top + "/none", Access: Read},
	}}, nil)
	c.expectOpen(0, top+"/write/file", unix.O_WRONLY)
	c.expectOpen(0, top+"/none/file", unix.O_RDONLY)
	c.expectOpen(unix.EACCES, top+"/none/file", unix.O_WRONLY)
}

func TestUnusablePaths(t *testing.T) {
	top := newTree(t, "dir")
	testbed.Must(t, os.Symlink("dir", top+"/link"))
	for rule, want := range map[PathRule]error{
		{Path: top + "/missing"}:                  unix.ENOENT,
		{Path: top + "/missing", Optional: true}:  nil,
		{Path: top + "/link/file"}:                nil,
		{Path: top + "/link/file", NoLinks: true}: unix.ELOOP,
	} {
		if _, err := confine(t, onPaths(rule), nil); !errors.Is(err, want) {
			t.Errorf("%+v: got %v, want %v", rule, err, want)
		}
	}
}

func TestPinnedRuleAppliesOnlyToTheSameFile(t *testing.T) {
	top := newTree(t, "kept", "replaced", "other")
	r := onPaths(
		PathRule{Path: top + "/kept", Access: Read},
		PathRule{Path: top + "/replaced", Access: Read},
		PathRule{Path: top + "/later", Access: Read, Optional: true},
	)
	r.Pin = true
	mustConfine(t, r, nil).expectOpen(0, top+"/replaced/file", unix.O_RDONLY)

	testbed.Must(t, errors.Join(os.Rename(top+"/replaced", top+"/later"), os.Symlink("other", top+"/replaced")))
	c := mustConfine(t, r, nil)
	c.expectOpen(0, top+"/kept/file", unix.O_RDONLY)
	c.expectOpen(unix.EACCES, top+"/other/file", unix.O_RDONLY)
	c.expectOpen(unix.EACCES, top+"/later/file", unix.O_RDONLY)
}

func TestStdioCanBeReopenedWithTheAccessThatItHas(t *testing.T) {
	top := newTree(t, "dir")
	for _, test := range []struct {
		stdio, opened string
		mode          int
		read, write   unix.Errno
	}{
		{"/dir/file", "", unix.O_RDONLY, 0, unix.EACCES},
		{"/dir/file", "", unix.O_WRONLY, unix.EACCES, 0},
		{"/dir/file", "", unix.O_RDWR, 0, 0},
		{"/dir", "/file", unix.O_RDONLY, unix.EACCES, unix.EACCES},
	} {
		stdio, err := os.OpenFile(top+test.stdio, test.mode, 0)
		testbed.Must(t, err)
		c := mustConfine(t, onPaths(), stdio)
		stdio.Close()
		c.expectOpen(test.read, procfd.Path(1)+test.opened, unix.O_RDONLY)
		c.expectOpen(test.write, procfd.Path(1)+test.opened, unix.O_WRONLY)
	}
}

func TestPortRules(t *testing.T) {
	needABI(t, ABITCP)
	var ports [2]uint16
	for i := range ports {
		listener, err := net.Listen("tcp4", "127.0.0.1:0")
		testbed.Must(t, err)
		t.Cleanup(func() { _ = listener.Close() })
		ports[i] = uint16(listener.Addr().(*net.TCPAddr).Port)
	}
	c := mustConfine(t, &Ruleset{HandledNet: ConnectTCP, Ports: []PortRule{{Port: ports[0], Access: ConnectTCP}}}, nil)
	for i, want := range []unix.Errno{0, unix.EACCES} {
		address := unix.RawSockaddrInet4{Family: unix.AF_INET, Port: ports[i]<<8 | ports[i]>>8, Addr: [4]byte{127, 0, 0, 1}}
		socket := c.plan.Call(unix.SYS_SOCKET, unix.AF_INET, unix.SOCK_STREAM, 0).Result()
		c.expect(want, "connect", c.plan.Call(unix.SYS_CONNECT, socket, nsexec.Value(c.plan, address), unsafe.Sizeof(address)))
	}
}

func TestScopesKeepSignalsInside(t *testing.T) {
	needABI(t, ABIScopes)
	c := mustConfine(t, &Ruleset{Scopes: AllScopes(KernelABI())}, nil)
	c.expect(unix.EPERM, "signal the test", c.plan.Call(unix.SYS_KILL, os.Getpid(), 0))
}
