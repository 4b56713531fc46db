package fstree

import (
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sys/procfd"
)

// The owner's rights that work in a directory needs.
const (
	ToList   = unix.S_IRUSR | unix.S_IXUSR
	ToModify = unix.S_IRWXU
)

// modeChange records that a file's owner was given more rights for a time.
type modeChange struct{ original, added uint32 }

// unlock adds rights for the owner to the mode of a file, unless the caller has them anyway. It then returns nil.
func unlock(fd int, rights uint32) (*modeChange, error) {
	if rights == 0 {
		return nil, nil
	}
	e, err := Fstat(fd)
	if err != nil || e.Mode&rights == rights || unix.Faccessat2(fd, "", rights>>6, unix.AT_EACCESS|unix.AT_EMPTY_PATH) == nil {
		return nil, err
	}
	if err := unix.Chmod(procfd.Path(fd), e.Perm()|rights); err != nil {
		return nil, err
	}
	return &modeChange{e.Perm(), rights}, nil
}

// undo restores the mode, unless something has set another one meanwhile.
func (c *modeChange) undo(fd int) error {
	if c == nil {
		return nil
	}
	// The kernel may have dropped the setgid bit in the first chmod.
	if now, err := Fstat(fd); err == nil && now.Perm()|unix.S_ISGID != c.original|c.added|unix.S_ISGID {
		return nil
	}
	return unix.Chmod(procfd.Path(fd), c.original)
}

// Unlock gives the directory's owner rights that its mode denies, until it is closed.
func (d *Dir) Unlock(rights uint32) error {
	change, err := unlock(d.fd, rights)
	if d.unlocked == nil {
		d.unlocked = change
	} else if change != nil {
		d.unlocked.added |= rights
	}
	return err
}

// LockModes takes a lock on the tree at path. Processes that unlock entries of one tree hold it, so that none
// takes another's temporary mode for the real one.
func LockModes(path string) (release func()) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return func() {}
	}
	_ = unix.Flock(fd, unix.LOCK_EX) // a filesystem without locks is not worth a failure
	return func() { unix.Close(fd) }
}
