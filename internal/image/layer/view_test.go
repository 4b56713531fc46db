package layer

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/test/testbed"
)

const testLimit = 1 << 20

// enterMountNamespace gives the test's thread, which ends with it, mounts of its own.
func enterMountNamespace(t *testing.T) {
	t.Helper()
	if os.Geteuid() != 0 || !CanStack(t.TempDir()) {
		t.Skip("needs root, and a TMPDIR that can hold whiteouts")
	}
	runtime.LockOSThread()
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		t.Skip("needs a mount namespace:", err)
	}
	testbed.Must(t, unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
}

func unpack(dir string, lowers Stack, tars ...[]byte) error {
	w, err := NewWriter(dir, lowers)
	if err != nil {
		return err
	}
	defer w.Close()
	for _, tar := range tars {
		if err := w.Apply(bytes.NewReader(tar), testLimit); err != nil {
			return err
		}
	}
	return w.Finish()
}

func unpackStacked(base string, tars [][]byte) (stack Stack, err error) {
	for i, tar := range tars {
		dir := fmt.Sprint(base, "/", i)
		if err := unpack(dir, stack, tar); err != nil {
			return nil, err
		}
		stack = slices.Insert(stack, 0, dir)
	}
	return stack, nil
}

// mounted lists a stack as the kernel shows it, and checks that the Stack reads the same.
func mounted(t *testing.T, stack Stack) []string {
	t.Helper()
	point := t.TempDir()
	testbed.Must(t, unix.Mount("overlay", point, "overlay", 0, "userxattr,lowerdir="+strings.Join(stack, ":")+":"+t.TempDir()))
	defer func() { testbed.Must(t, unix.Unmount(point, 0)) }()
	root, err := unix.Open(point, unix.O_PATH|unix.O_CLOEXEC, 0)
	testbed.Must(t, err)
	defer unix.Close(root)
	for _, path := range allPaths() {
		var want []byte
		fd, err := unix.Openat2(root, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT})
		if errors.Is(err, unix.EAGAIN) { // a rename elsewhere on the machine raced with it
			continue
		} else if err == nil {
			var stat unix.Stat_t
			if unix.Fstat(fd, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFREG {
				want = []byte(testbed.ReadFile(t, fmt.Sprint("/proc/self/fd/", fd)))
			}
			unix.Close(fd)
		}
		_, missing := stack.Resolve(path)
		if got, _ := stack.ReadFile(path, testLimit); !bytes.Equal(got, want) || (missing == nil) != (err == nil) {
			t.Errorf("%s: the stack has %q, %v; the kernel has %q, %v", path, got, missing, want, err)
		}
	}
	return list(t, point, false)
}

func allPaths() (paths []string) {
	for _, a := range []string{"a", "b", "c"} {
		paths = append(paths, a)
		for _, b := range []string{"a", "b", "c"} {
			paths = append(paths, a+"/"+b, a+"/"+b+"/a", a+"/"+b+"/b", a+"/"+b+"/../c")
		}
	}
	return paths
}

// list describes a tree as [testbed.Layer] reads it, leaving out the defaults.
func list(t *testing.T, root string, withTimes bool) (entries []string) {
	t.Helper()
	testbed.Must(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		a, err := attributesOnDisk(path)
		text, usual := strings.TrimPrefix(path[len(root):], "/"), uint32(0o644)
		switch entry.Type() {
		case fs.ModeDir:
			text, usual = text+"/", 0o755
		case fs.ModeSymlink:
			target, _ := os.Readlink(path)
			text, usual = text+" symlink="+target, 0o777
		case 0:
			if content := testbed.ReadFile(t, path); content != "" {
				text += " text=" + content
			}
		default:
			text += " type=" + entry.Type().String()[:1]
		}
		if a.mode != usual {
			text += fmt.Sprintf(" mode=%o", a.mode)
		}
		if a.uid != 0 || a.gid != 0 {
			text += fmt.Sprintf(" owner=%d:%d", a.uid, a.gid)
		}
		for _, name := range slices.Sorted(maps.Keys(a.extended)) {
			text += " xattr:" + name
		}
		if withTimes && a.modified.Unix() != testbed.LayerTime {
			text += " touched"
		}
		if text != "/" {
			entries = append(entries, text)
		}
		return err
	}))
	return entries
}
