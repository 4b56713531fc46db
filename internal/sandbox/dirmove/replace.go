package dirmove

import (
	"cmp"
	"errors"
	"maps"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/sys/procfd"
)

// replace puts a new directory, with the same entries and attributes, in the place of a lower one whose
// subdirectories can all be renamed. Once begun it is finished or undone, whatever becomes of the caller.
func replace(parent, old *entry, _ string) error {
	if !old.IsDir() {
		return nil
	}
	if parent != nil {
		if err := parent.beginEdit(); err != nil {
			return err
		}
	}
	if lower, err := old.isLower(); !lower {
		return err
	}
	if err := old.beginEdit(); err != nil {
		return err
	}
	name := temporaryName()
	twin, err := old.parent.MakeDir(name)
	if err != nil {
		return err
	}
	defer func() { _ = twin.Close() }()
	if err = copyAttributes(old, twin); err == nil {
		err = takePlace(old, twin, name)
	}
	if err != nil {
		_ = twin.EachName(func(name string) error {
			_ = move(twin, old.dir, name) // what cannot go back stays in the twin, which then stays too
			return nil
		})
		_ = unix.Unlinkat(old.parent.FD(), name, unix.AT_REMOVEDIR)
		return err
	}
	_ = setTimes(twin.FD(), old.Atime, old.Mtime)
	_ = unix.Chmod(procfd.Path(twin.FD()), old.Perm())
	return nil
}

// copyAttributes gives the twin the group, extended attributes and mode of the old directory, with all rights for its owner.
func copyAttributes(old *entry, twin *fstree.Dir) error {
	if err := cmp.Or(unix.Fchownat(twin.FD(), "", -1, int(old.GID), unix.AT_EMPTY_PATH), twin.RemoveACLs()); err != nil {
		return err
	}
	wanted, err := old.dir.Xattrs("", fstree.AllXattrs)
	if err != nil {
		return err
	}
	// The twin may have the same security label already, and the caller may not be allowed to set it.
	present, _ := twin.Xattrs("", fstree.AllXattrs)
	maps.DeleteFunc(wanted, func(name, value string) bool { return value != "" && present[name] == value })
	if err := wanted.Set(twin.FD(), "", nil); err != nil {
		return err
	}
	return unix.Chmod(procfd.Path(twin.FD()), old.Perm()|unix.S_IRWXU)
}

// takePlace moves the old directory's entries to the twin, and renames the twin over it.
func takePlace(old *entry, twin *fstree.Dir, twinName string) (err error) {
	for range 4 { // another process may be adding names
		if err := old.dir.EachName(func(name string) error { return move(old.dir, twin, name) }); err != nil {
			return err
		}
		if err = unix.Renameat(old.parent.FD(), twinName, old.parent.FD(), old.name); !errors.Is(err, unix.ENOTEMPTY) {
			break
		}
	}
	return err
}

// move overwrites nothing, and refuses a mount point.
func move(from, to *fstree.Dir, name string) error {
	e, err := openEntry(from, name)
	if errors.Is(err, unix.ENOENT) {
		return nil
	} else if err != nil {
		return err
	}
	defer e.close()
	err = unix.Renameat2(from.FD(), name, to.FD(), name, unix.RENAME_NOREPLACE)
	// Moving a directory takes the right to write to it, since its ".." changes.
	if errors.Is(err, unix.EACCES) && e.IsDir() && e.dir.Unlock(unix.S_IWUSR) == nil {
		err = unix.Renameat2(from.FD(), name, to.FD(), name, unix.RENAME_NOREPLACE)
	}
	return err
}
