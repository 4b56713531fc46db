package layer

import (
	"cmp"
	"errors"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree"
)

// CanStack reports whether the filesystem of a scratch directory can hold whiteouts and opaque directories.
func CanStack(scratch string) bool {
	probe := scratch + "/probe"
	defer os.Remove(probe)
	err := fstree.MakeWhiteout(unix.AT_FDCWD, probe)
	made, _ := fstree.Lstat(unix.AT_FDCWD, probe)
	return err == nil && made.IsWhiteout() && fstree.MarkOpaque(unix.AT_FDCWD, scratch) == nil
}

// addWhiteout hides what earlier layers made. Wherever it comes in the tar, it does not hide the tar's own entries.
func (w *Writer) addWhiteout(dir, marker string) error {
	name := strings.TrimPrefix(marker, fstree.TarWhiteoutPrefix)
	switch {
	case name == "" || name == "." || name == "..":
		return errors.New("it is a whiteout of no file")
	case marker != fstree.TarOpaqueMarker && strings.HasPrefix(name, fstree.TarWhiteoutPrefix):
		return nil
	}
	// Some tools list the old contents of a directory that a file has replaced.
	if err := w.enter(dir); errors.Is(err, unix.ENOTDIR) {
		return nil
	} else if err != nil {
		return err
	}
	w.markWritten(marker)
	if marker != fstree.TarOpaqueMarker {
		return w.hide(name)
	}
	if w.parent.path != "" {
		defer w.leave()
		return w.clearDirectory(w.parent.path)
	}
	// overlayfs ignores the mark on a layer's root.
	for _, layer := range w.stack {
		entries, err := os.ReadDir(layer)
		for i := 0; err == nil && i < len(entries); i++ {
			err = w.hide(entries[i].Name())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (w *Writer) hide(name string) error {
	found, err := w.parent.child(name)
	switch {
	case err != nil || !found.Exists():
		return err
	case !w.inTop(found):
		return w.hideBelow(name)
	case w.fromEarlierTar(found.path):
		return w.remove(found.path)
	case found.IsDir():
		return w.clearDirectory(found.path)
	}
	return nil
}

func (w *Writer) fromEarlierTar(path string) bool { return w.written != nil && !w.written[path] }

// hideBelow makes a whiteout only if it hides something: overlayfs lists any other as a broken entry.
func (w *Writer) hideBelow(name string) error {
	lower, err := w.below(w.parent).child(name)
	if err != nil || !lower.Exists() {
		return err
	}
	return fstree.MakeWhiteout(w.parentFD, name)
}

// clearDirectory leaves a directory of the top layer with only the current tar's entries.
func (w *Writer) clearDirectory(path string) error {
	fd, err := w.openDirectory(path)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	dir, err := fstree.DirFromFD(fd, fstree.Options{})
	if err != nil {
		return err
	}
	return cmp.Or(w.markOpaque(fd, ""), w.removeHidden(dir, path), dir.Close())
}

func (w *Writer) markOpaque(dir int, name string) error {
	if len(w.stack) == 1 {
		return nil
	}
	return fstree.MarkOpaque(dir, name)
}

// removeHidden removes earlier tars' files from an opaque tree, and the whiteouts that no longer hide anything.
func (w *Writer) removeHidden(dir *fstree.Dir, path string) error {
	if w.cleared[path] {
		return nil
	}
	w.cleared[path] = true
	names, err := dir.Names()
	for i := 0; err == nil && i < len(names); i++ {
		var e fstree.Entry
		var child *fstree.Dir
		childPath := path + "/" + names[i]
		if e, err = dir.Lstat(names[i]); e.IsWhiteout() || w.fromEarlierTar(childPath) {
			err = dir.Remove(names[i])
		} else if e.IsDir() {
			if child, err = dir.Enter(names[i]); err == nil {
				err = cmp.Or(w.removeHidden(child, childPath), child.Close())
			}
		}
	}
	return err
}
