package fstree

import (
	"errors"
	"os"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/test/testbed"
)

var must = testbed.Must

// userDir returns an empty directory, and makes the test's thread an ordinary user's, so that modes bind it.
func userDir(t *testing.T) string {
	dir := testbed.TempDir(t)
	t.Cleanup(func() { must(t, Remove(dir)) })
	if os.Geteuid() == 0 {
		const nobody = 65534
		must(t, os.Chown(dir, nobody, nobody))
		runtime.LockOSThread()
		must(t, errors.Join(unix.Setfsgid(nobody), unix.Setfsuid(nobody)))
		t.Cleanup(func() { must(t, errors.Join(unix.Setfsuid(0), unix.Setfsgid(0))) })
	}
	return dir
}

func openDir(t *testing.T, path string, options Options) *Dir {
	t.Helper()
	d, err := OpenDir(path, options)
	must(t, err)
	t.Cleanup(func() { _ = d.Close() })
	return d
}

func openFile(t *testing.T, path string) int {
	t.Helper()
	fd, err := unix.Open(path, unix.O_RDWR|unix.O_CREAT|unix.O_CLOEXEC, 0o600)
	must(t, err)
	t.Cleanup(func() { unix.Close(fd) })
	return fd
}

func lstat(t *testing.T, path string) Entry {
	t.Helper()
	e, err := Lstat(unix.AT_FDCWD, path)
	must(t, err)
	return e
}

func setXattr(t *testing.T, path, name, value string) {
	t.Helper()
	err := unix.Lsetxattr(path, name, []byte(value), 0)
	if errors.Is(err, unix.ENOTSUP) {
		t.Skip("TMPDIR cannot hold", name)
	}
	must(t, err)
}

// descend makes a chain of directories, and returns the last one open.
func descend(t *testing.T, d *Dir, name string, depth int) *Dir {
	t.Helper()
	for range depth {
		var err error
		d, err = d.MakeDir(name)
		must(t, err)
	}
	return d
}

// ascend closes every directory but the top.
func ascend(d *Dir) (err error) {
	for ; d.Parent() != nil; d = d.Parent() {
		err = errors.Join(err, d.Close())
	}
	return err
}

func wantError(t *testing.T, what string, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}
