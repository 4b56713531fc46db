package layer

import (
	"errors"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree/longpath"
)

const (
	whiteoutPrefix = ".wh."
	opaqueMarker   = ".wh..wh..opq"
)

// CanStack reports whether the filesystem of a scratch directory can hold whiteouts and opaque directories.
func CanStack(scratch string) bool {
	probe := scratch + "/probe"
	defer os.Remove(probe)
	var stat unix.Stat_t
	return unix.Mknod(probe, unix.S_IFCHR, 0) == nil && unix.Lstat(probe, &stat) == nil && isWhiteout(&stat) &&
		unix.Setxattr(scratch, opaqueAttribute, []byte("y"), 0) == nil
}

// addWhiteout hides what earlier layers made. Wherever it comes in the tar, it spares the tar's own entries.
func (w *Writer) addWhiteout(dir, marker string) error {
	name := strings.TrimPrefix(marker, whiteoutPrefix)
	switch {
	case name == "" || name == "." || name == "..":
		return errors.New("it is a whiteout of no file")
	case marker != opaqueMarker && strings.HasPrefix(name, whiteoutPrefix):
		return nil
	}
	// Some tools list the old contents of a directory that a file has replaced.
	if err := w.enter(dir); errors.Is(err, unix.ENOTDIR) {
		return nil
	} else if err != nil {
		return err
	}
	w.markWritten(marker)
	if marker != opaqueMarker {
		return w.hide(name)
	}
	if w.parent.path != "" {
		defer w.leave()
		return w.empty(w.parent.path)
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
	case err != nil || !found.exists():
		return err
	case !w.inTop(found):
		return w.hideBelow(name)
	case w.fromEarlierTar(found.path):
		return w.remove(found.path)
	case found.is(unix.S_IFDIR):
		return w.empty(found.path)
	}
	return nil
}

func (w *Writer) fromEarlierTar(path string) bool { return w.written != nil && !w.written[path] }

// hideBelow makes a whiteout only if it hides something: overlayfs lists any other as a broken entry.
func (w *Writer) hideBelow(name string) error {
	lower, err := w.below(w.parent).child(name)
	if err != nil || !lower.exists() {
		return err
	}
	return unix.Mknodat(w.parentFD, name, unix.S_IFCHR, 0)
}

// empty leaves a directory of the top layer with only the current tar's entries.
func (w *Writer) empty(dir string) error {
	if err := w.markOpaque(dir); err != nil {
		return err
	}
	return w.sweep(dir)
}

func (w *Writer) markOpaque(dir string) error {
	if len(w.stack) == 1 {
		return nil
	}
	fd, err := w.openDirectory(dir)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return unix.Fsetxattr(fd, opaqueAttribute, []byte("y"), 0)
}

// sweep removes earlier tars' files, and the whiteouts that no longer hide anything.
func (w *Writer) sweep(dir string) error {
	if w.emptied[dir] {
		return nil
	}
	w.emptied[dir] = true
	var entries []os.DirEntry
	err := longpath.Use(w.stack[0]+dir, func(path string) (err error) {
		entries, err = os.ReadDir(path)
		return err
	})
	for i := 0; err == nil && i < len(entries); i++ {
		path := dir + "/" + entries[i].Name()
		if entries[i].Type()&os.ModeCharDevice != 0 || w.fromEarlierTar(path) {
			err = w.remove(path)
		} else if entries[i].IsDir() {
			err = w.sweep(path)
		}
	}
	return err
}
