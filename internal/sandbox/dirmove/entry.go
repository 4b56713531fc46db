package dirmove

import (
	"errors"
	"math/rand/v2"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree"
)

// onOverlay refuses mount points. They belong to another namespace than lockrun's, so the kernel would let lockrun move them.
var onOverlay = fstree.Options{OneMount: true}

func temporaryName() string { return ".lockrun-rename-" + strconv.FormatUint(rand.Uint64(), 36) }

// entry is an open file or directory, with the status that it had when it was opened.
type entry struct {
	fstree.Entry
	parent *fstree.Dir
	name   string
	// fd is an O_PATH descriptor. For a directory it belongs to dir, which is otherwise nil.
	fd  int
	dir *fstree.Dir
	// edited means that names were added to the directory or removed from it.
	edited bool
}

// openEntry makes each directory the top of its own tree. It then stays open at any depth, so its
// mode can be restored even if the sandbox moves it meanwhile.
func openEntry(parent *fstree.Dir, name string) (*entry, error) {
	fd, err := parent.Pin(name)
	if err != nil {
		return nil, err
	}
	e := &entry{parent: parent, name: name, fd: fd}
	if e.Entry, err = fstree.Fstat(fd); err == nil && !e.IsDir() {
		return e, nil
	}
	defer unix.Close(fd)
	if err == nil {
		e.dir, err = fstree.DirFromFD(fd, onOverlay)
	}
	if err != nil {
		return nil, err
	}
	e.fd = e.dir.FD()
	return e, nil
}

// beginEdit must be called before names are added to a directory or removed from it.
func (e *entry) beginEdit() error {
	e.edited = true
	return e.dir.Unlock(fstree.ToModify)
}

// close restores a directory's times and mode.
func (e *entry) close() {
	if e.edited {
		_ = setTimes(e.fd, e.Atime, e.Mtime)
	}
	if e.dir != nil {
		_ = e.dir.Close()
	} else {
		unix.Close(e.fd)
	}
}

func setTimes(fd int, atime, mtime fstree.Time) error {
	return unix.UtimesNanoAt(fd, "", []unix.Timespec{unix.Timespec(atime), unix.Timespec(mtime)}, unix.AT_EMPTY_PATH)
}

// mayBeLower copies a directory up, without its entries. Overlayfs then gives it one link if it has a
// lower part. Some filesystems, such as btrfs, give one link to every directory.
func (e *entry) mayBeLower() (bool, error) {
	if err := unix.Fchownat(e.fd, "", -1, -1, unix.AT_EMPTY_PATH); err != nil {
		return false, err
	}
	now, err := fstree.Fstat(e.fd)
	return now.Links == 1, err
}

// isLower asks the kernel, by renaming the directory over one that is not empty. That always fails, but
// overlayfs checks first whether the source has a lower part.
func (e *entry) isLower() (bool, error) {
	name, parent := temporaryName(), e.parent.FD()
	full, err := e.parent.MakeDir(name)
	if err != nil {
		return false, err
	}
	defer func() { _ = full.Close() }()
	if err = unix.Mkdirat(full.FD(), name, 0); err == nil {
		err = unix.Renameat(parent, e.name, parent, name)
		_ = unix.Unlinkat(full.FD(), name, unix.AT_REMOVEDIR)
	}
	_ = unix.Unlinkat(parent, name, unix.AT_REMOVEDIR)
	if errors.Is(err, unix.EXDEV) || errors.Is(err, unix.ENOTEMPTY) {
		return errors.Is(err, unix.EXDEV), nil
	}
	return false, err
}
