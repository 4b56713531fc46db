package files

import (
	"path"
	"slices"

	"golang.org/x/sys/unix"
)

const rightsToFill = unix.S_IWUSR | unix.S_IXUSR

// unlock lets the owner write to u.dir, a directory that was there already, until relock. If the
// user may not change its mode, that is no error yet: there may be nothing to put in it.
func (u *unpacker) unlock(dir *directory) error {
	existing, err := u.stat(u.dir, ".", 0)
	if err != nil || existing.Mode&rightsToFill == rightsToFill {
		return err
	}
	mode, name := existing.Perm(), path.Base(path.Join(u.destination, dir.name))
	// Landlock does not govern chmod. So first rename the directory to itself, which only Landlock can refuse, and which changes nothing.
	u.openDir(u.other, u.dir, "..", unix.O_PATH, 0)
	u.call(unix.SYS_RENAMEAT2, u.other, name, u.other, name, 0)
	u.openDir(u.other, u.dir, ".", unix.O_RDONLY, 0)
	u.call(unix.SYS_FCHMOD, u.other, mode|rightsToFill)
	if u.run() == nil {
		u.unlocked = append(u.unlocked, directory{name: dir.name, mode: mode})
	}
	return nil
}

// relock restores the modes, and returns the first failure.
func (u *unpacker) relock() (err error) {
	for _, dir := range slices.Backward(u.unlocked) {
		u.setSubject(path.Join(u.destination, dir.name))
		u.openInTree(u.other, dir.name, unix.O_RDONLY)
		u.call(unix.SYS_FCHMOD, u.other, dir.mode)
		if failure := u.run(); err == nil {
			err = failure
		}
	}
	return err
}
