package dirmove

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sys/procfd"
)

// replace puts a new directory, with the same entries and attributes, in the place of one whose own
// directories can all be moved. Once begun it is finished or undone, whatever becomes of the caller.
func replace(parent, old *entry, _ string) error {
	if !old.isDir() {
		return nil
	}
	if parent != nil {
		if err := parent.edit(); err != nil {
			return err
		}
	}
	if stuck, err := old.isStuck(); !stuck {
		return err
	}
	if err := old.edit(); err != nil {
		return err
	}
	name := temporaryName()
	twin, err := makeDir(old.parent, name)
	if err != nil {
		return err
	}
	if err = imitate(old, twin); err == nil {
		err = takePlace(old, twin, name)
	}
	if err == nil {
		old.fd, twin = twin, old.fd // closing the entry gives the twin its times and mode
	} else {
		_ = eachName(twin, func(name string) error {
			_ = move(twin, old.fd, name) // what cannot go back stays in the twin, which then stays too
			return nil
		})
		_ = unix.Unlinkat(old.parent, name, unix.AT_REMOVEDIR)
	}
	unix.Close(twin)
	return err
}

func imitate(old *entry, twin int) error {
	mode := old.mode() | unix.S_IRWXU
	if err := unix.Fchownat(twin, "", -1, int(old.stat.Gid), unix.AT_EMPTY_PATH); err != nil {
		return err
	}
	if err := copyAttributes(old.fd, twin); err != nil {
		return err
	}
	return unix.Chmod(procfd.Path(twin), mode)
}

func takePlace(old *entry, twin int, twinName string) (err error) {
	for range 4 { // another process may be adding names
		if err := eachName(old.fd, func(name string) error { return move(old.fd, twin, name) }); err != nil {
			return err
		}
		if err = unix.Renameat(old.parent, twinName, old.parent, old.name); !errors.Is(err, unix.ENOTEMPTY) {
			break
		}
	}
	return err
}

// move overwrites nothing, and refuses a mount point.
func move(from, to int, name string) error {
	e, err := look(from, name)
	if errors.Is(err, unix.ENOENT) {
		return nil
	} else if err != nil {
		return err
	}
	defer e.close()
	err = unix.Renameat2(from, name, to, name, unix.RENAME_NOREPLACE)
	if errors.Is(err, unix.EACCES) && e.isDir() && e.unlock(unix.S_IWUSR) == nil { // its ".." is written to
		err = unix.Renameat2(from, name, to, name, unix.RENAME_NOREPLACE)
	}
	return err
}
