package snapshot

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree"
)

// Save does not read a file that looks unchanged since the previous snapshot was saved or restored. That is sound
// only if every later write moves the file's ctime, which the functions in this file ensure.

func looksUnchanged(old, now fstree.Entry) bool {
	return old.Inode == now.Inode && old.Size == now.Size && old.Mtime == now.Mtime && old.Ctime == now.Ctime
}

// hasReliableCtimes reports whether a filesystem moves a file's ctime at the first store to a clean mapped page.
// On any other, files are compared, which costs time but no space.
func hasReliableCtimes(path string) bool {
	var filesystem unix.Statfs_t
	if unix.Statfs(path, &filesystem) != nil {
		return false
	}
	switch filesystem.Type {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC:
		return true
	}
	return false
}

// cleanMappedPages writes back a file that is open for writing, since a store to a page that is already dirty moves no ctime.
func cleanMappedPages(fd int) error {
	// A read lease is granted only if nobody has the file open, or mapped, for writing.
	if _, err := unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_RDLCK); err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_UNLCK)
		return err
	}
	return unix.SyncFileRange(fd, 0, 0, unix.SYNC_FILE_RANGE_WRITE_AND_WAIT)
}

// awaitClockTick returns once a change on d's filesystem would get a later ctime than any so far. It sets d's ctime to find out.
func awaitClockTick(d *fstree.Dir) error {
	// The coarsest of the reliable filesystems counts in seconds.
	const timeout = 1100 * time.Millisecond
	var first fstree.Entry
	for start := time.Now(); time.Since(start) < timeout; time.Sleep(time.Millisecond) {
		touchErr := unix.Fchownat(d.FD(), "", -1, -1, unix.AT_EMPTY_PATH)
		now, err := d.Lstat("")
		if err = errors.Join(touchErr, err); err != nil {
			return err
		}
		if !first.Exists() {
			first = now
		} else if now.Ctime != first.Ctime {
			break
		}
	}
	return nil
}
