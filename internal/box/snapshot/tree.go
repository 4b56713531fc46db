package snapshot

import (
	"errors"
	"math/rand/v2"
	"strconv"

	"golang.org/x/sys/unix"
)

const (
	// entrySize is the least that a name counts for, so that empty files count too.
	entrySize = 512
	// sizeAttempts allows for deep directories that move while they are measured.
	sizeAttempts = 3
	// boundless is the size of a tree that evades measuring, and so could hide any amount.
	boundless = 1 << 61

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
	for {
		var r remover
		err := r.remove(path)
		r.close()
		if !r.hoisted || !errors.Is(err, unix.ENOTEMPTY) {
			return err
		}
	}
}

// remover has no limit on depth: it moves what lies deep to the top, for another pass.
type remover struct {
	cursor
	hoisted bool
}

func (r *remover) remove(name string) error {
	err := unix.Unlinkat(r.fd(), name, 0)
	if errors.Is(err, unix.EISDIR) {
		var stat unix.Stat_t
		if err := unix.Fstatat(r.fd(), name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
			return r.errorAt(name, err)
		}
		if len(r.levels) == openLevels {
			return r.errorAt(name, r.hoist(name, stat.Mode))
		}
		if err := r.within(name, stat.Mode, unix.S_IRWXU, r.remove); err != nil {
			return err
		}
		err = unix.Unlinkat(r.fd(), name, unix.AT_REMOVEDIR)
	}
	if errors.Is(err, unix.ENOENT) {
		return nil
	}
	return r.errorAt(name, err)
}

func (r *remover) hoist(name string, mode uint32) error {
	// Moving a directory takes the right to write to it.
	fd, _, err := openEntry(r.fd(), name, mode, unix.S_IRWXU)
	if err != nil {
		return err
	}
	unix.Close(fd)
	r.hoisted = true
	return unix.Renameat(r.fd(), name, r.levels[0].fd, unusedName())
}

func unusedName() string { return ".lockrun-" + strconv.FormatUint(rand.Uint64(), 16) }

// size measures a tree. With unlock, it opens up for the moment the directories that the caller cannot list.
func size(path string, unlock bool) (int64, error) {
	var stat unix.Stat_t
	if err := unix.Lstat(path, &stat); err != nil {
		return 0, new(cursor).errorAt(path, err)
	}
	var rights uint32
	if unlock {
		rights = rightsToList
	}
	for range sizeAttempts {
		m := &measure{rights: rights, counted: map[fileID]bool{}}
		err := m.add(path)
		m.close()
		if errors.Is(err, errTooDeep) {
			break
		} else if !errors.Is(err, errMoved) {
			return m.total, err
		}
	}
	return boundless, nil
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
