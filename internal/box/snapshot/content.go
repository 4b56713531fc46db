package snapshot

import (
	"bytes"
	"errors"
	"io"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sparse"
)

// copier moves content between files.
type copier struct {
	buffers [2][]byte
	// cannotClone is set once the filesystem has refused a reflink.
	cannotClone bool
}

const bufferSize = 256 << 10

func (c *copier) buffer(which int, size int64) []byte {
	if c.buffers[which] == nil {
		c.buffers[which] = make([]byte, bufferSize)
	}
	return c.buffers[which][:min(size, bufferSize)]
}

// copyFile fills an empty file with the whole of another, by reflink if it can, and keeps the holes.
func (c *copier) copyFile(to, from int, size int64) error {
	if size == 0 {
		return nil
	}
	if !c.cannotClone {
		if c.cannotClone = unix.IoctlFileClone(to, from) != nil; !c.cannotClone {
			return nil
		}
	}
	var end int64
	for offset, length := range sparse.Extents(from, size) {
		if err := c.copyRange(to, offset, from, offset, length); err != nil {
			return err
		}
		end = offset + length
	}
	if end < size {
		return unix.Ftruncate(to, size)
	}
	return nil
}

func (c *copier) copyRange(to int, toOffset int64, from int, fromOffset, length int64) error {
	for length > 0 {
		buffer := c.buffer(0, length)
		if err := readAt(from, buffer, fromOffset); err != nil {
			return err
		}
		fromOffset, length = fromOffset+int64(len(buffer)), length-int64(len(buffer))
		for len(buffer) > 0 {
			written, err := unix.Pwrite(to, buffer, toOffset)
			if err != nil {
				return err
			}
			buffer, toOffset = buffer[written:], toOffset+int64(written)
		}
	}
	return nil
}

func readAt(fd int, buffer []byte, offset int64) error {
	for len(buffer) > 0 {
		size, err := unix.Pread(fd, buffer, offset)
		if err != nil {
			return err
		} else if size == 0 {
			return io.ErrUnexpectedEOF
		}
		buffer, offset = buffer[size:], offset+int64(size)
	}
	return nil
}

// same reports whether a file of this size has the content that another has from an offset on.
func (c *copier) same(file int, size int64, stored int, storedOffset int64) bool {
	sameRange := func(offset, length int64) bool {
		for end := offset + length; offset < end; offset += bufferSize {
			ours, theirs := c.buffer(0, end-offset), c.buffer(1, end-offset)
			if errors.Join(readAt(file, ours, offset), readAt(stored, theirs, storedOffset+offset)) != nil || !bytes.Equal(ours, theirs) {
				return false
			}
		}
		return true
	}
	if storedOffset > 0 || !hasHoles(file, size) {
		return sameRange(0, size)
	}
	for _, fd := range []int{file, stored} {
		for offset, length := range sparse.Extents(fd, size) {
			if !sameRange(offset, length) {
				return false
			}
		}
	}
	return true
}

func hasHoles(fd int, size int64) bool {
	hole, err := unix.Seek(fd, 0, unix.SEEK_HOLE)
	return err == nil && hole < size
}

// stampsAreSound reports whether a filesystem moves a file's ctime at the first store to a clean page.
func stampsAreSound(path string) bool {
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

// armMappings makes the next store through any mapping of a file move its ctime, which a store to a
// page that is dirty already does not.
func armMappings(fd int) error {
	// A read lease is granted only if nobody has the file open, or mapped, for writing.
	if _, err := unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_RDLCK); err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_UNLCK)
		return err
	}
	return unix.SyncFileRange(fd, 0, 0, unix.SYNC_FILE_RANGE_WRITE_AND_WAIT)
}

// awaitTick returns once a change to a file on dir's filesystem would get a later ctime than any so far.
// It sets dir's ctime to find out.
func awaitTick(dir int) error {
	// The coarsest of the filesystems whose stamps are trusted counts in seconds.
	const patience = 1100 * time.Millisecond
	var first, now unix.Stat_t
	for start := time.Now(); time.Since(start) < patience; time.Sleep(time.Millisecond) {
		if err := errors.Join(unix.Fchown(dir, -1, -1), unix.Fstat(dir, &now)); err != nil {
			return err
		}
		if first.Ino == 0 {
			first = now
		} else if now.Ctim != first.Ctim {
			break
		}
	}
	return nil
}
