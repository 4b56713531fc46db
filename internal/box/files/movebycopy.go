package files

import (
	"archive/tar"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/sys/display"
)

// moveByCopy is for a move that the kernel cannot make, as between two mounts. f.dir is the target's directory.
// The copy takes its name only once it is whole and the source is still the same, and only then is the source removed.
func (f *FS) moveByCopy(from, to string) error {
	parent, name := path.Split(to)
	draft, target := fstree.TemporaryName(), New(f.executor, f.room)
	target.MeasureRoom, target.owners = f.MeasureRoom, ownersIfAllowed
	origin := New(f.executor, math.MaxInt64)
	origin.isMoveSource = true
	err := origin.whileUnchanged(from, func() error { return copyTree(origin, from, target, parent+draft) })
	if err == nil {
		f.call(unix.SYS_RENAMEAT2, f.dir, draft, f.dir, name, 0)
		err = explainMountPoint(f.run())
	}
	if err != nil {
		_ = f.remove(parent+draft, true)                           // there may be none yet
		if errno, found := errors.AsType[unix.Errno](err); found { // the draft's name would mean nothing to the user
			return explainedError{strings.Replace(err.Error(), draft, display.Printable(name), 1), errno}
		}
		return err
	}
	if err := f.remove(from, true); err != nil {
		return fmt.Errorf("made a whole copy, but could not remove %w", err)
	}
	return nil
}

// whileUnchanged does work, and fails if a file or tree has changed meanwhile.
func (f *FS) whileUnchanged(top string, work func() error) error {
	before, err := f.fingerprint(top)
	if err != nil {
		return err
	}
	if err := work(); err != nil {
		return err
	}
	after, err := f.fingerprint(top)
	if err == nil && after != before {
		err = errorAt(top, errors.New("it changed while it was being copied, so it stays where it is"))
	}
	return err
}

// fingerprint is a hash of the names, modes, sizes and times in a tree, or of one file's.
func (f *FS) fingerprint(top string) (string, error) {
	source, err := f.openSource(top, 0)
	if err != nil {
		return "", err
	}
	defer source.close()
	hash, w := sha256.New(), f.newWalker(top, ".")
	w.visit = func(entry *tar.Header, _ io.Reader) error {
		_, err := fmt.Fprintf(hash, "%q %q %o %d %d\n", entry.Name, entry.Linkname, entry.Mode, entry.Size, entry.ModTime.UnixNano())
		return err
	}
	if source.IsDir() {
		err = w.walkInside()
	} else {
		err = w.visitFile(".", source)
	}
	return string(hash.Sum(nil)), err
}
