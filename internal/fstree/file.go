package fstree

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sys/procfd"
)

// ErrReplaced means that a name now leads to a file of another type than the caller saw.
var ErrReplaced = errors.New("it was replaced meanwhile by a file of another type")

// Pin returns an O_PATH descriptor of an entry of any type, which keeps leading to that file if the name is reused.
func (d *Dir) Pin(name string) (int, error) {
	return d.openPath(name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC)
}

// WithPinned calls use with a pinned descriptor of an entry, which must have this type.
func (d *Dir) WithPinned(name string, fileType uint32, use func(fd int) error) error {
	fd, err := d.Pin(name)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if e, err := Fstat(fd); err != nil || e.Type() != fileType {
		return ErrReplaced
	}
	return use(fd)
}

// OpenFile opens a regular file for reading. It never opens a FIFO or a device that has taken the file's name.
func (d *Dir) OpenFile(name string) (fd int, err error) {
	if d.tree.Frozen {
		if fd, err = unix.Openat(d.fd, name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0); !errors.Is(err, unix.EACCES) {
			return fd, err
		}
	}
	fd = -1
	err = d.WithPinned(name, unix.S_IFREG, func(pinned int) error {
		return d.read(pinned, func() (err error) {
			fd, err = unix.Open(procfd.Path(pinned), unix.O_RDONLY|unix.O_CLOEXEC, 0)
			return err
		})
	})
	return fd, err
}

// read makes a call that needs the right to read a file. If that is denied and the options allow, it unlocks
// the file and tries again. The mode is restored at once, so that a kill is unlikely to leave it changed.
func (d *Dir) read(pinned int, call func() error) error {
	err := call()
	if !errors.Is(err, unix.EACCES) || !d.tree.UnlockFiles {
		return err
	}
	change, _ := unlock(pinned, unix.S_IRUSR)
	if change == nil {
		return err
	}
	return errors.Join(call(), change.undo(pinned))
}

// CreateFile makes a regular file under a name that is free, and opens it for writing.
func (d *Dir) CreateFile(name string, mode uint32) (int, error) {
	return unix.Openat(d.fd, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, mode)
}

// MakeDir makes a directory that only its owner can use, and enters it.
func (d *Dir) MakeDir(name string) (*Dir, error) {
	if err := unix.Mkdirat(d.fd, name, 0o700); err != nil {
		return nil, err
	}
	child, err := d.Enter(name)
	if err != nil {
		_ = unix.Unlinkat(d.fd, name, unix.AT_REMOVEDIR)
	}
	return child, err
}

// MakeNode makes a symbolic link, FIFO, socket or device like e, with exactly its permissions.
func (d *Dir) MakeNode(name string, e Entry) error {
	if e.IsSymlink() {
		return unix.Symlinkat(string(e.Target), d.fd, name)
	}
	if err := unix.Mknodat(d.fd, name, e.Type()|0o600, int(e.Rdev)); err != nil {
		return err
	}
	return d.Chmod(name, e.Type(), e.Perm())
}

// Chmod sets the permissions of an entry, which must have this type.
func (d *Dir) Chmod(name string, fileType, perm uint32) error {
	return d.WithPinned(name, fileType, func(fd int) error { return unix.Chmod(procfd.Path(fd), perm) })
}

// SetMtime sets the modification time of an entry, or of the directory itself if the name is empty.
func (d *Dir) SetMtime(name string, mtime Time) error {
	times := []unix.Timespec{{Nsec: unix.UTIME_OMIT}, unix.Timespec(mtime)}
	return unix.UtimesNanoAt(d.fd, name, times, unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH)
}
