package snapshot

import (
	"errors"

	"golang.org/x/sys/unix"
)

const (
	// entrySize is the least that a name counts for, so that empty files count too.
	entrySize = 512
	// sizeAttempts allows for deep directories that move while they are measured.
	sizeAttempts = 3

	rightsToList = unix.S_IRUSR | unix.S_IXUSR
)

// fileID tells a file from every other.
type fileID struct{ device, inode uint64 }

// isGone reports whether an entry was removed or replaced since it was listed.
func isGone(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP)
}

// within enters a directory, calls visit for each name in it, and leaves.
func (c *cursor) within(name string, mode, rights uint32, visit func(name string) error) error {
	if err := c.enter(name, mode, rights); isGone(err) {
		return nil
	} else if err != nil {
		return c.errorAt(name, err)
	}
	names, err := c.names()
	if err != nil && !isGone(err) {
		return c.errorAt(".", err)
	}
	for _, child := range names {
		if err := visit(child); err != nil {
			return err
		}
	}
	return c.errorAt(name, c.leave(nil))
}

func remove(path string) error {
	var c cursor
	defer c.close()
	return c.remove(path)
}

func (c *cursor) remove(name string) error {
	err := unix.Unlinkat(c.fd(), name, 0)
	if errors.Is(err, unix.EISDIR) {
		var stat unix.Stat_t
		if err = unix.Fstatat(c.fd(), name, &stat, unix.AT_SYMLINK_NOFOLLOW); err == nil {
			if err := c.within(name, stat.Mode, unix.S_IRWXU, c.remove); err != nil {
				return err
			}
			err = unix.Unlinkat(c.fd(), name, unix.AT_REMOVEDIR)
		}
	}
	if errors.Is(err, unix.ENOENT) {
		return nil
	}
	return c.errorAt(name, err)
}

// size measures a tree. With unlock, it opens up for the moment the directories that the caller cannot list.
func size(path string, unlock bool) (total int64, err error) {
	var stat unix.Stat_t
	if err := unix.Lstat(path, &stat); err != nil {
		return 0, new(cursor).errorAt(path, err)
	}
	for range sizeAttempts {
		m := &measure{counted: map[fileID]bool{}}
		if unlock {
			m.rights = rightsToList
		}
		err = m.add(path)
		m.close()
		if total = max(total, m.total); !errors.Is(err, errMoved) {
			break
		}
	}
	return total, err
}

type measure struct {
	cursor
	rights  uint32
	total   int64
	counted map[fileID]bool
}

func (m *measure) add(name string) error {
	var stat unix.Stat_t
	if err := unix.Fstatat(m.fd(), name, &stat, unix.AT_SYMLINK_NOFOLLOW); isGone(err) {
		return nil
	} else if err != nil {
		return m.errorAt(name, err)
	}
	isDir, id := stat.Mode&unix.S_IFMT == unix.S_IFDIR, fileID{stat.Dev, stat.Ino}
	if !isDir && stat.Nlink > 1 {
		if m.counted[id] {
			stat.Blocks = 0
		}
		m.counted[id] = true
	}
	if m.total += max(stat.Blocks*512, entrySize); isDir {
		return m.within(name, stat.Mode, m.rights, m.add)
	}
	return nil
}
