package snapshot

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/sys/asowner"
	"github.com/lockrun/lockrun/internal/sys/procfd"
	"github.com/lockrun/lockrun/test/testbed"
)

func fillTree(t testing.TB, tree string, files, size int) {
	t.Helper()
	for i := range files {
		testbed.WriteFile(t, fmt.Sprintf("%s/%d/%d", tree, i/100, i), fmt.Sprintf("%*d", size, i), 0o644)
	}
}

func TestOnlyChangesAreStored(t *testing.T) {
	dir := tempDir(t)
	tree := dir + "/tree"
	fillTree(t, tree, 50, 1000)
	testbed.WriteFile(t, tree+"/large", strings.Repeat("x", 2*packBelow), 0o644)
	must(t, Save(tree, dir+"/first", ""))

	testbed.WriteFile(t, tree+"/0/7", "changed", 0o644)
	must(t, os.Rename(tree+"/large", tree+"/0/moved"))
	must(t, Save(tree, dir+"/second", dir+"/first"))
	if got := newBytes(t, dir+"/second"); got != 7 {
		t.Errorf("stored %d bytes for a change of 7", got)
	}

	must(t, asowner.Remove(tree))
	must(t, Restore(dir+"/first", dir+"/new"))
	must(t, os.Rename(dir+"/new", tree))
	testbed.WriteFile(t, tree+"/0/8", "again", 0o644)
	must(t, Save(tree, dir+"/third", dir+"/first"))
	if got := newBytes(t, dir+"/third"); got != 5 {
		t.Errorf("after a rollback, stored %d bytes for a change of 5", got)
	}
}

func TestDeletedContentIsNotKept(t *testing.T) {
	dir := tempDir(t)
	fillTree(t, dir+"/tree", 101, 1000)
	must(t, Save(dir+"/tree", dir+"/0", ""))
	must(t, asowner.Remove(dir+"/tree/0"))
	must(t, Save(dir+"/tree", dir+"/1", dir+"/0"))
	must(t, Save(dir+"/tree", dir+"/2", dir+"/1"))
	must(t, errors.Join(asowner.Remove(dir+"/0"), asowner.Remove(dir+"/1")))
	if got := newBytes(t, dir+"/2"); got != 1000 {
		t.Errorf("the last snapshot holds %d bytes for one file of 1000", got)
	}
}

func TestStoresThroughAMappingAreSeen(t *testing.T) {
	dir := tempDir(t)
	file, err := os.OpenFile(testbed.WriteFile(t, dir+"/tree/mapped", "-", 0o644), os.O_RDWR, 0)
	must(t, err)
	memory, err := unix.Mmap(int(file.Fd()), 0, 1, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	must(t, errors.Join(err, file.Close()))
	defer func() { must(t, unix.Munmap(memory)) }()
	previous := ""
	for _, letter := range "abc" {
		memory[0] = byte(letter)
		saved := dir + "/" + string(letter)
		must(t, Save(dir+"/tree", saved, previous))
		must(t, Restore(saved, saved+".restored"))
		if got := testbed.ReadFile(t, saved+".restored/mapped"); got != string(letter) {
			t.Errorf("got %q, want %q", got, letter)
		}
		previous = saved
	}
}

func TestHolesTakeNoSpace(t *testing.T) {
	dir := tempDir(t)
	must(t, os.Truncate(testbed.WriteFile(t, dir+"/tree/sparse", "head", 0o644), 1<<40))
	must(t, Save(dir+"/tree", dir+"/first", ""))
	must(t, os.Chmod(dir+"/tree/sparse", 0o600))
	must(t, Save(dir+"/tree", dir+"/second", dir+"/first"))
	must(t, Restore(dir+"/second", dir+"/restored"))
	if total, err := asowner.DiskUsage(dir); err != nil || total > 1<<20 || lstat(t, dir+"/restored/sparse").Size != 1<<40 {
		t.Errorf("everything takes %d bytes: %v", total, err)
	}
}

func TestCapabilitiesAndACLsSurvive(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can set a capability")
	}
	dir := tempDir(t)
	program := testbed.WriteFile(t, dir+"/tree/ping", "program", 0o755)
	must(t, os.Chown(program, 1000, 1000))
	must(t, unix.Setxattr(program, "security.capability", append([]byte{1, 0, 0, 2, 0, 0x20}, make([]byte, 14)...), 0))
	list := []byte("\x02\x00\x00\x00" + "\x01\x00\x07\x00\xff\xff\xff\xff" + "\x02\x00\x07\x00\x07\x00\x00\x00" +
		"\x04\x00\x05\x00\xff\xff\xff\xff" + "\x10\x00\x07\x00\xff\xff\xff\xff" + "\x20\x00\x05\x00\xff\xff\xff\xff")
	// Neither the top directory's list nor its parent's may pass on to the file.
	for _, path := range []string{dir, dir + "/tree"} {
		if err := unix.Setxattr(path, "system.posix_acl_default", list, 0); !errors.Is(err, unix.EOPNOTSUPP) {
			must(t, err)
		}
	}
	must(t, Save(dir+"/tree", dir+"/saved", ""))
	must(t, Restore(dir+"/saved", dir+"/restored"))
	testbed.ReadTree(t, dir+"/restored", true).MustEqual(t, "restored", testbed.ReadTree(t, dir+"/tree", true))
}

func TestTreeDeeperThanAnyPath(t *testing.T) {
	const depth = 384
	name := strings.Repeat("d", 100)
	descend := func(top string, step func(fd int)) int {
		fd, err := unix.Open(top, unix.O_PATH|unix.O_CLOEXEC, 0)
		must(t, err)
		for range depth {
			step(fd)
			child, err := unix.Openat(fd, name, unix.O_PATH|unix.O_CLOEXEC, 0)
			must(t, errors.Join(err, unix.Close(fd)))
			fd = child
		}
		t.Cleanup(func() { unix.Close(fd) })
		return fd
	}
	dir := tempDir(t)
	bottom := descend(dir+"/tree", func(fd int) { must(t, unix.Mkdirat(fd, name, 0o755)) })
	must(t, unix.Linkat(unix.AT_FDCWD, testbed.WriteFile(t, dir+"/tree/z", "deep", 0o644), bottom, "file", 0))
	must(t, unix.Fchmodat(bottom, ".", 0, 0))

	must(t, Save(dir+"/tree", dir+"/saved", ""))
	must(t, Restore(dir+"/saved", dir+"/restored"))
	must(t, Copy(dir+"/restored", dir+"/copy"))
	if total, err := asowner.DiskUsage(dir + "/copy"); err != nil || total < depth*fstree.MinEntrySize {
		t.Errorf("the size is %d: %v", total, err)
	}
	path := procfd.Path(descend(dir+"/copy", func(int) {}))
	if info, err := os.Stat(path); err != nil || info.Mode() != fs.ModeDir {
		t.Errorf("the last directory is %v: %v", info, err)
	}
	must(t, os.Chmod(path, 0o700))
	if lstat(t, path+"/file").Ino != lstat(t, dir+"/copy/z").Ino || testbed.ReadFile(t, path+"/file") != "deep" {
		t.Error("the hard link from the bottom to the top is lost")
	}
}

func TestRemoveAndSizeFollowNoLink(t *testing.T) {
	dir := tempDir(t)
	kept := testbed.WriteFile(t, dir+"/outside/kept", strings.Repeat("x", 1<<20), 0o644)
	must(t, os.Symlink("../outside", dir+"/tree/link"))
	file := testbed.WriteFile(t, dir+"/tree/locked/file", strings.Repeat("x", 100<<10), 0o644)
	must(t, errors.Join(os.Link(file, file+"2"), os.Chmod(dir+"/tree/locked", 0)))
	if total, err := asowner.DiskUsage(dir + "/tree"); err != nil || total < 100<<10 || total >= 200<<10 {
		t.Errorf("the size is %d, want a little over 100 KiB: %v", total, err)
	}
	must(t, errors.Join(asowner.Remove(dir+"/tree"), asowner.Remove(dir+"/tree")))
	if _, err := asowner.DiskUsage(dir + "/tree"); !errors.Is(err, fs.ErrNotExist) || lstat(t, kept).Size != 1<<20 {
		t.Errorf("after Remove: %v", err)
	}
}

func TestBadSnapshotIsRefusedAndLeavesNothing(t *testing.T) {
	rewrite := func(path string, change func([]byte) []byte) error {
		content := change([]byte(testbed.ReadFile(t, path)))
		return errors.Join(os.Remove(path), os.WriteFile(path, content, 0o400))
	}
	for _, test := range []struct {
		words  string
		damage func(index, data string) error
	}{
		{"never finished", func(index, _ string) error { return os.Remove(index) }},
		{"damaged", func(index, _ string) error { return rewrite(index, func(b []byte) []byte { return b[:len(b)-1] }) }},
		{"damaged", func(_, data string) error { return os.Remove(data) }},
		{"damaged", func(_, data string) error { return rewrite(data, func(b []byte) []byte { return b[:len(b)-1] }) }},
		{"format version 3", func(index, _ string) error {
			return rewrite(index, func(b []byte) []byte { return bytes.Replace(b, []byte("1\n"), []byte("3\n"), 1) })
		}},
	} {
		dir := tempDir(t)
		fillTree(t, dir+"/tree", 3, 10)
		must(t, Save(dir+"/tree", dir+"/saved", ""))
		data, _ := filepath.Glob(dir + "/saved/data/*")
		must(t, test.damage(dir+"/saved/index", data[0]))
		if err := Restore(dir+"/saved", dir+"/restored"); err == nil || !strings.Contains(err.Error(), test.words) {
			t.Errorf("got %v, want %q", err, test.words)
		}
		// The damage does not pass on to the next snapshot, and the failure has left the name free.
		must(t, Save(dir+"/tree", dir+"/next", dir+"/saved"))
		must(t, Restore(dir+"/next", dir+"/restored"))
		testbed.ReadTree(t, dir+"/restored", true).MustEqual(t, "restored", testbed.ReadTree(t, dir+"/tree", true))
	}
}

func FuzzIndex(f *testing.F) {
	file := record{Entry: fstree.Entry{Mode: unix.S_IFREG | 0o644}, name: "a", xattrs: fstree.Xattrs{"user.a": "b"}}
	f.Add((&record{}).appendTo(file.appendTo([]byte{0, 0})))
	f.Fuzz(func(t *testing.T, records []byte) {
		content := append([]byte(magic+"1\n"), records...)
		_ = parseIndex(binary.LittleEndian.AppendUint32(content, crc32.ChecksumIEEE(content)), func(r *record) error {
			if r.name == ".." || strings.Contains(r.name, "/") || r.Size < 0 || r.offset < 0 {
				t.Errorf("accepted %+v", r)
			}
			return nil
		})
	})
}

// BenchmarkSave takes snapshots of 10,000 files of 16 KiB, of which some have changed since the last.
func BenchmarkSave(b *testing.B) {
	const files, size = 10000, 16 << 10
	dir := tempDir(b)
	fillTree(b, dir+"/tree", files, size)
	for _, changed := range []int{0, 10, 1000, files} {
		b.Run(fmt.Sprint("changed=", changed), func(b *testing.B) {
			must(b, Save(dir+"/tree", dir+"/previous", ""))
			fillTree(b, dir+"/tree", changed, size+1+changed%7)
			unix.Sync()
			for b.Loop() {
				must(b, Save(dir+"/tree", dir+"/next", dir+"/previous"))
				b.StopTimer()
				b.ReportMetric(float64(newBytes(b, dir+"/next")+lstat(b, dir+"/next/index").Size), "stored-bytes")
				must(b, asowner.Remove(dir+"/next"))
				b.StartTimer()
			}
			must(b, asowner.Remove(dir+"/previous"))
		})
	}
}
