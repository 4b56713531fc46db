package fstree

import (
	"encoding/json"
	"errors"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/test/testbed"
)

func TestNoLinkIsFollowed(t *testing.T) {
	dir := userDir(t)
	kept := testbed.WriteFile(t, dir+"/outside/kept", strings.Repeat("x", 1<<20), 0o644)
	must(t, errors.Join(os.Mkdir(dir+"/tree", 0o755), os.Symlink("../outside", dir+"/tree/dir"), os.Symlink(kept, dir+"/tree/file")))
	for _, options := range []Options{{}, {OneMount: true}, {Frozen: true}} {
		top := openDir(t, dir+"/tree", options)
		_, err := top.Enter("dir")
		wantError(t, "Enter", err, unix.ENOTDIR)
		if _, err := top.OpenFile("file"); err == nil {
			t.Error("OpenFile followed a link")
		}
		wantError(t, "Chmod", top.Chmod("file", unix.S_IFREG, 0), ErrReplaced)
		if _, _, e, err := NewCursor(top).Lstat("dir/kept"); e.Exists() || err != nil {
			t.Errorf("the cursor found %+v, %v", e, err)
		}
	}
	if total, err := DiskUsage(dir+"/tree", false); err != nil || total >= 1<<20 {
		t.Errorf("the usage is %d: %v", total, err)
	}
	must(t, errors.Join(Remove(dir+"/tree"), Remove(dir+"/tree")))
	_, err := DiskUsage(dir+"/tree", false)
	wantError(t, "DiskUsage after Remove", err, unix.ENOENT)
	if e := lstat(t, kept); e.Size != 1<<20 || e.Perm() != 0o644 {
		t.Errorf("the file outside is now %+v", e)
	}
}

func TestOpenFileDoesNotOpenAFIFO(t *testing.T) {
	top := openDir(t, userDir(t), Options{})
	must(t, top.MakeNode("fifo", Entry{Mode: unix.S_IFIFO | 0o666}))
	_, err := top.OpenFile("fifo")
	wantError(t, "OpenFile", err, ErrReplaced)
}

func TestOneMountRefusesAMountPoint(t *testing.T) {
	proc, err := openDir(t, "/", Options{}).Enter("proc")
	must(t, errors.Join(err, proc.Close()))
	_, err = openDir(t, "/", Options{OneMount: true}).Enter("proc")
	wantError(t, "Enter", err, ErrMountPoint)
}

func TestDeepTreeTakesFewDescriptors(t *testing.T) {
	const depth = 5 * levelsKeptOpen
	dir, name := userDir(t), strings.Repeat("d", 100)
	top := openDir(t, dir, Options{UnlockDirs: ToList})
	before, _ := os.ReadDir("/proc/self/fd")
	bottom := descend(t, top, name, depth)
	if now, _ := os.ReadDir("/proc/self/fd"); len(now)-len(before) > levelsKeptOpen+2 {
		t.Errorf("the walk holds %d descriptors", len(now)-len(before))
	}
	must(t, bottom.MakeNode("link", Entry{Mode: unix.S_IFLNK, Target: "deep"}))
	for d := bottom; d != top; d = d.Parent() {
		must(t, errors.Join(d.Parent().Chmod(name, unix.S_IFDIR, 0), d.Close()))
	}

	cursor := NewCursor(top)
	if _, _, e, err := cursor.Lstat(strings.Repeat(name+"/", depth) + "link"); e.Target != "deep" {
		t.Errorf("the cursor found %+v, %v", e, err)
	}
	cursor.Close()
	if total, err := DiskUsage(dir, true); err != nil || total < depth*MinEntrySize || total == Unmeasurable {
		t.Errorf("the usage is %d: %v", total, err)
	}
	must(t, top.Remove(name))
	if names, err := top.Names(); len(names) > 0 || err != nil {
		t.Errorf("Remove left %q: %v", names, err)
	}
}

func TestRenameDoesNotTakeAWalkOutOfItsTree(t *testing.T) {
	dir := userDir(t)
	must(t, os.Mkdir(dir+"/tree", 0o755))
	bottom := descend(t, openDir(t, dir+"/tree", Options{}), "d", levelsKeptOpen+5)
	must(t, os.Rename(dir+"/tree"+strings.Repeat("/d", levelsKeptOpen+3), dir+"/moved"))
	wantError(t, "going back up", ascend(bottom), ErrMoved)
}

func TestUnlockedModesAreRestored(t *testing.T) {
	dir := userDir(t)
	file := testbed.WriteFile(t, dir+"/locked/file", strings.Repeat("x", 100<<10), 0o644)
	setXattr(t, file, "user.note", "n")
	must(t, errors.Join(os.Link(file, file+"2"), os.Chmod(file, 0), os.Chmod(dir+"/locked", 0)))
	_, err := DiskUsage(dir, false)
	wantError(t, "DiskUsage without unlocking", err, unix.EACCES)
	if total, err := DiskUsage(dir, true); err != nil || total < 100<<10 || total >= 200<<10 {
		t.Errorf("the usage is %d, want a little over 100 KiB: %v", total, err)
	}

	d := openDir(t, dir+"/locked", Options{UnlockDirs: ToList})
	_, err = d.OpenFile("file")
	wantError(t, "OpenFile without unlocking", err, unix.EACCES)
	must(t, d.Close())
	d = openDir(t, dir+"/locked", Options{UnlockDirs: ToList, UnlockFiles: true, Frozen: true})
	fd, err := d.OpenFile("file")
	must(t, errors.Join(err, unix.Close(fd)))
	xattrs, err := d.Xattrs("file", PortableXattrs)
	fileMode := lstat(t, file).Perm()
	must(t, errors.Join(err, d.Close()))
	if dirMode := lstat(t, dir+"/locked").Perm(); xattrs["user.note"] != "n" || fileMode != 0 || dirMode != 0 {
		t.Errorf("read %v, and left the modes %o and %o", xattrs, fileMode, dirMode)
	}

	d = openDir(t, dir+"/locked", Options{UnlockDirs: ToList})
	must(t, errors.Join(os.Chmod(dir+"/locked", 0o750), d.Close()))
	if mode := lstat(t, dir+"/locked").Perm(); mode != 0o750 {
		t.Errorf("a mode that was set meanwhile became %o", mode)
	}
}

func TestTimeInJSON(t *testing.T) {
	for text, want := range map[string]Time{
		"1767323045000000001":  {Sec: 1767323045, Nsec: 1},
		"-1":                   {Sec: -1, Nsec: 999999999},
		"14000000000000000007": {Sec: 14000000000, Nsec: 7},
	} {
		var got Time
		must(t, json.Unmarshal([]byte(text), &got))
		if encoded, _ := json.Marshal(want); got != want || string(encoded) != text {
			t.Errorf("%s was read as %v, and %v written as %s", text, got, want, encoded)
		}
	}
}
