package changes

import (
	"archive/tar"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree"
)

// WriteLayer writes the changes as an OCI layer, which is an uncompressed tar. With whole, it writes all of
// the tree as the sandbox saw it. In a layer, owners and times count as changes too.
func WriteLayer(out io.Writer, tree Tree, whole bool) error {
	return throughPipe(out, func(pipe *os.File) error {
		_, err := writeLayer(tree, whole, pipe)
		return err
	})
}

var writeLayer = jobAsOwner("changes-layer", func(t *openTree, whole bool, files []*os.File) (struct{}, error) {
	w := layerWriter{openTree: t, whole: whole, archive: fstree.NewTarWriter(files[0]), links: fstree.HardLinks{}, budget: fstree.Budget{MaxEntries: maxEntries}}
	layers := t.uppers
	if whole && t.manifest == nil {
		layers = slices.Concat(t.uppers, t.lowers)
	}
	if err := w.writeEntries(layers, ""); err != nil {
		return struct{}{}, err
	}
	return struct{}{}, w.archive.Close()
})

type layerWriter struct {
	*openTree
	whole   bool
	archive *fstree.TarWriter
	links   fstree.HardLinks
	// pendingDirs are written only once something beneath them is.
	pendingDirs []*tar.Header
	budget      fstree.Budget
}

func (w *layerWriter) writeEntries(dir fstree.Overlay, path string) error {
	names, err := dir.Names()
	if err != nil {
		return fstree.ErrorAt(path, err)
	}
	if !w.whole {
		names = fstree.MergeNames(names, w.manifest.names(path))
	}
	for _, name := range names {
		if err := w.writeEntry(dir, path, name); err != nil {
			return err
		}
	}
	return nil
}

func (w *layerWriter) writeEntry(dir fstree.Overlay, dirPath, name string) error {
	path := fstree.Join(dirPath, name)
	if w.ignored[path] {
		return nil
	}
	e, layer, err := dir.Lstat(name)
	if err == nil {
		err = w.budget.Spend(path)
	}
	switch {
	case err != nil:
		return fstree.ErrorAt(path, err)
	case !e.Exists() || e.Type() == unix.S_IFSOCK:
		if w.whole || len(w.lowers) == 0 {
			return nil
		}
		return fstree.ErrorAt(path, w.writeMarker(fstree.Join(dirPath, fstree.TarWhiteoutPrefix+name)))
	case strings.HasPrefix(name, fstree.TarWhiteoutPrefix):
		return fstree.ErrorAt(path, fmt.Errorf("a layer cannot hold a name that begins with %q", fstree.TarWhiteoutPrefix))
	case !w.whole && w.manifest.provesUntouched(e, w.manifest.entry(dirPath, name)):
		return nil
	}
	header, err := w.header(dir[layer], name, path, e)
	switch {
	case err != nil:
	case e.IsDir():
		return w.writeDir(dir, name, header)
	case header.Typeflag == tar.TypeReg:
		err = w.writeFile(dir[layer], name, header)
	default:
		err = w.writeHeader(header)
	}
	return fstree.ErrorAt(path, withoutFileName(err))
}

func (w *layerWriter) writeDir(parent fstree.Overlay, name string, header *tar.Header) error {
	path := header.Name
	dir, hidesLower, err := parent.EnterUpper(name)
	if err != nil {
		return fstree.ErrorAt(path, err)
	}
	defer dir.Close()
	w.pendingDirs = append(w.pendingDirs, header)
	switch {
	case hidesLower && !w.whole && w.manifest == nil && len(w.lowers) > 0:
		err = w.writeMarker(fstree.Join(path, fstree.TarOpaqueMarker))
	case !w.ignored.hasAtOrBeneath(path): // otherwise it may have been made only to hold a mount point
		err = w.writePendingDirs()
	}
	if err != nil {
		return fstree.ErrorAt(path, err)
	}
	err = w.writeEntries(dir, path)
	w.pendingDirs = w.pendingDirs[:max(len(w.pendingDirs)-1, 0)]
	return err
}

func (w *layerWriter) header(parent *fstree.Dir, name, path string, e fstree.Entry) (*tar.Header, error) {
	header := fstree.TarHeader(path, e)
	// archive/tar would round to the nearest second, and a later time makes Python's cached bytecode stale.
	header.ModTime = header.ModTime.Truncate(time.Second)
	if uid := os.Geteuid(); uid != 0 && header.Uid == uid { // as a user namespace would show it
		header.Uid, header.Gid = 0, 0
	}
	if e.IsRegular() {
		w.links.Link(header, e)
	}
	xattrs, err := parent.Xattrs(name, fstree.PortableXattrs)
	xattrs.AddToTar(header)
	return header, w.ignoreUnreadable(err)
}

func (w *layerWriter) writePendingDirs() error {
	for _, header := range w.pendingDirs {
		if err := w.archive.WriteHeader(header); err != nil {
			return withoutFileName(err)
		}
	}
	w.pendingDirs = nil
	return nil
}

func (w *layerWriter) writeHeader(header *tar.Header) error {
	if err := w.writePendingDirs(); err != nil {
		return err
	}
	return withoutFileName(w.archive.WriteHeader(header))
}

func (w *layerWriter) writeMarker(path string) error {
	return w.writeHeader(&tar.Header{Typeflag: tar.TypeReg, Name: path})
}

func (w *layerWriter) writeFile(parent *fstree.Dir, name string, header *tar.Header) error {
	fd, err := parent.OpenFile(name)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if err := w.writePendingDirs(); err != nil {
		return err
	}
	return w.archive.WriteFile(header, fd)
}
