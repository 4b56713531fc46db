package files

import (
	"cmp"
	"errors"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

var (
	errIntoItself = errors.New("a directory cannot be moved into itself")
	errSameFile   = errors.New("they are the same file")
)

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
	defer f.removeOnError(&err, f.missingDirs(parent))
	if err := f.enter(unix.AT_FDCWD, parent, true); err != nil {
		return "", err
	}
	// Two shares can show one file, which would be copied onto itself and then removed. A link must not replace its own file either.
	replaced, _ := f.stat(f.dir, name, 0)
	if followed, _ := f.stat(f.other, fromName, followLink); replaced.Exists() && (replaced.ID() == source.ID() || replaced.ID() == followed.ID()) {
		return "", f.errorHere(errSameFile)
	}
	switch err = f.rename(fromName, name, source.IsDir()); {
	case errors.Is(err, unix.EXDEV):
		return to, f.moveByCopy(strings.TrimRight(from, "/"), to)
	case errors.Is(err, unix.EINVAL) && source.IsDir():
		return "", f.errorHere(errIntoItself)
	}
	return to, explainMountPoint(err)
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

// rename moves an entry of f.other into f.dir.
func (f *FS) rename(from, to string, isDir bool) error {
	attempt := func() error {
		f.call(unix.SYS_RENAMEAT2, f.other, from, f.dir, to, 0)
		return f.run()
	}
	if err := attempt(); !errors.Is(err, unix.EXDEV) || !isDir || f.PrepareRename == nil {
		return err
	}
	fromDir, fromErr := f.lookup(f.other, ".", 0)
	defer fromDir.close()
	toDir, toErr := f.lookup(f.dir, ".", 0)
	defer toDir.close()
	if err := cmp.Or(fromErr, toErr); err != nil {
		return err
	}
	if err := f.PrepareRename([2]*os.File{fromDir.file, toDir.file}, [2]string{from, to}); err != nil {
		return f.errorHere(err)
	}
	return attempt()
}

// missingDirs returns the directories that would have to be made for this one to exist, deepest first.
func (f *FS) missingDirs(dir string) []string {
	parent, name := path.Split(strings.TrimRight(dir, "/"))
	if existing, err := f.stat(unix.AT_FDCWD, dir, 0); err != nil || existing.Exists() || !isName(name) || strings.Contains("/"+parent, "/../") {
		return nil
	}
	return append([]string{dir}, f.missingDirs(parent)...)
}

// removeOnError removes those of the directories that are empty.
func (f *FS) removeOnError(err *error, dirs []string) {
	if *err != nil {
		for _, dir := range dirs {
			f.callIgnoringError(unix.SYS_UNLINKAT, unix.AT_FDCWD, dir, unix.AT_REMOVEDIR)
		}
		_ = f.run() // the first error is the one to report
	}
}
