package files

import (
	"errors"
	"fmt"
	"math"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree"
)

var errIntoItself = errors.New("a directory cannot be moved into itself")

// Move renames a file or a tree as mv does, and returns its new path. It makes that path's parent directories.
func (f *FS) Move(from, to string) (moved string, err error) {
	defer addVerb(&err, "move")
	_, fromName, err := f.enterParentOfEntry(from)
	if err != nil {
		return "", err
	}
	// Between two mounts the kernel answers before it checks any right, so first see that the source can go.
	f.call(unix.SYS_RENAMEAT2, f.dir, fromName, f.dir, fromName, 0)
	f.call(unix.SYS_FACCESSAT2, f.dir, ".", unix.W_OK, unix.AT_EACCESS)
	f.openDir(f.other, f.dir, ".", unix.O_PATH, 0)
	source, err := f.stat(f.dir, fromName, 0)
	if err != nil {
		return "", err
	} else if source.IsMountPoint {
		return "", explainMountPoint(f.errorHere(unix.EBUSY))
	}
	if to, err = f.placeOfMove(to, fromName, source.IsDir()); err != nil {
		return "", err
	}
	parent, name := path.Split(to)
	f.setSubject(from + " to " + to)
	if err := f.enter(unix.AT_FDCWD, parent, true); err != nil {
		return "", err
	}
	f.call(unix.SYS_RENAMEAT2, f.other, fromName, f.dir, name, 0)
	switch err = f.run(); {
	case errors.Is(err, unix.EXDEV):
		err = f.moveByCopy(strings.TrimRight(from, "/"), to)
	case errors.Is(err, unix.EINVAL) && source.IsDir():
		err = f.errorHere(errIntoItself)
	default:
		err = explainMountPoint(err)
	}
	return to, err
}

// placeOfMove returns the path that a source is to have, which is inside to if that is a directory.
func (f *FS) placeOfMove(to, sourceName string, sourceIsDir bool) (string, error) {
	f.setSubject(to)
	existing, err := f.stat(unix.AT_FDCWD, to, followLink)
	switch trimmed := strings.TrimRight(to, "/"); {
	case err != nil:
		return "", err
	case to == "":
		return "", f.errorHere(unix.ENOENT)
	case existing.IsDir(), trimmed != to && !sourceIsDir:
		return trimmed + "/" + sourceName, nil
	default:
		return trimmed, nil
	}
}

// moveByCopy is for a move between two mounts, or of a directory in an overlay's lower layer. The copy takes
// its name only once it is whole, and only then is the source removed.
func (f *FS) moveByCopy(from, to string) error {
	parent, name := path.Split(to)
	draft, target := fstree.TemporaryName(), New(f.executor, f.room)
	target.MeasureRoom, target.owners = f.MeasureRoom, ownersIfAllowed
	origin := New(f.executor, math.MaxInt64)
	origin.skipsNothing = true
	err := copyTree(origin, from, target, parent+draft)
	if err == nil {
		f.call(unix.SYS_RENAMEAT2, f.dir, draft, f.dir, name, 0)
		err = explainMountPoint(f.run())
	}
	if err != nil {
		_ = f.remove(parent+draft, true) // there may be none yet
		return err
	}
	if err := f.remove(from, true); err != nil {
		return fmt.Errorf("made a whole copy, but could not remove %w", err)
	}
	return nil
}
