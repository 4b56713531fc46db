package files

import (
	"archive/tar"
	"errors"
	"io"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/fstree/glob"
)

// lookupBatch is how many files are open at once.
const lookupBatch = 128

// maxEntries, with the limit on paths, bounds the memory that a tree's names take.
const maxEntries = 2_000_000

// visitor takes a tree's entries in turn, each described as in a tar, under a clean relative name.
// content is a regular file's.
type visitor func(entry *tar.Header, content io.Reader) error

var errPseudoFile = errors.New("the kernel's own files can only be read one by one, with `lockrun box read`")

// walker reads a tree. It skips sockets, devices, hidden paths, files that vanish meanwhile, and
// the contents of /proc and /sys.
type walker struct {
	*FS
	visit visitor
	// source is the tree's path, and prefix its name among the entries.
	source, prefix string
	// listed is the name of the directory in FS.dir.
	listed string
	// avoid is the destination of a copy, which is skipped if it lies inside the source.
	avoid fstree.FileID
	// excluded, if set, matches the entries to leave out.
	excluded *glob.Set
	links    fstree.HardLinks
	budget   fstree.Budget
}

func (f *FS) newWalker(source, prefix string) *walker {
	return &walker{FS: f, source: source, prefix: prefix, links: fstree.HardLinks{}, budget: fstree.Budget{MaxEntries: maxEntries}}
}

// walkInside visits what the directory at w.source holds.
func (w *walker) walkInside() error {
	w.setSubject(w.source)
	w.openDir(w.root, unix.AT_FDCWD, w.source, unix.O_PATH, 0)
	return w.walk(".")
}

func (w *walker) walk(dir string) error {
	names, err := w.list(dir)
	if dir != "." && errors.Is(err, unix.ENOENT) {
		return nil
	} else if err != nil {
		return err
	}
	if w.isMoveSource && len(names) > 0 {
		w.call(unix.SYS_FACCESSAT2, w.dir, ".", unix.W_OK, unix.AT_EACCESS)
	}
	// Directories come last, so that no descriptor stays open on the way down.
	var subdirs []*tar.Header
	for some := range slices.Chunk(names, lookupBatch) {
		all, err := w.lookupAll(w.dir, some, forReading|withACLs)
		for i, file := range all {
			name := path.Join(dir, some[i])
			switch {
			case err != nil, errors.Is(file.err, unix.ENOENT), w.isExcluded(name, file):
			case file.err != nil:
				err = errorAt(path.Join(w.source, name), file.err)
			case w.isMoveSource && (file.IsSpecial() || file.IsMountPoint):
				err = errorAt(path.Join(w.source, name), errors.New("a socket, a device or a shared or hidden path cannot be moved to there"))
			case w.isMoveSource && file.ID() == w.avoid:
				err = errorAt(w.source, errIntoItself)
			case !file.IsDir():
				err = w.visitFile(name, file)
			case file.ID() != w.avoid && !file.isHidden:
				subdirs = append(subdirs, describe(name, file))
			}
			file.close()
		}
		if err != nil {
			return err
		}
	}
	for _, entry := range subdirs {
		name := entry.Name
		entry.Name = path.Join(w.prefix, name)
		if err := w.visit(entry, nil); err != nil {
			return err
		}
		if err := w.walk(name); err != nil {
			return err
		}
	}
	return nil
}

// list opens a directory of the tree as w.dir, and returns its names, sorted.
func (w *walker) list(dir string) (names []string, err error) {
	var listing openFile
	w.setSubject(path.Join(w.source, dir))
	w.stepInTree(w.listed, dir, unix.O_RDONLY)
	w.plan.FetchFile(w.dir, func(fd int) error {
		listing.file = os.NewFile(uintptr(fd), "the directory")
		return nil
	})
	defer listing.close()
	if err := w.run(); err != nil {
		w.listed = "."
		return nil, err
	}
	if w.listed = dir; listing.isPseudoFile() {
		return nil, nil
	}
	for {
		some, err := listing.file.Readdirnames(1024)
		if errors.Is(err, io.EOF) {
			slices.Sort(names)
			return names, nil
		} else if err != nil {
			return nil, w.errorHere(err)
		}
		for _, name := range some {
			name = path.Join(w.prefix, dir, name)
			if err := w.budget.Spend(name); err != nil {
				return nil, errorAt(name, err)
			}
		}
		names = append(names, some...)
	}
}

// visitFile visits anything but a directory. name is "." if that is the whole tree.
func (w *walker) visitFile(name string, file openFile) (err error) {
	if file.IsSpecial() {
		return nil
	}
	entry := describe(path.Join(w.prefix, name), file)
	if !w.links.Link(entry, file.Entry) && file.IsSymlink() {
		if entry.Linkname, err = file.linkTarget(); err != nil {
			return errorAt(path.Join(w.source, name), err)
		}
	}
	return w.visit(entry, file.file)
}

func describe(name string, file openFile) *tar.Header {
	entry := fstree.TarHeader(name, file.Entry)
	entry.Mode, entry.Format = entry.Mode&permissions, tar.FormatPAX
	file.addTo(entry)
	return entry
}

// openSource opens the top of what is to be copied or exported.
func (f *FS) openSource(path string, flags lookupFlags) (openFile, error) {
	f.setSubject(path)
	source, err := f.lookup(unix.AT_FDCWD, path, flags|forReading|withACLs)
	switch {
	case err != nil:
		return source, err
	case source.isHidden:
		err = f.errorHere(errHidden)
	case source.isPseudoFile():
		err = f.errorHere(errPseudoFile)
	case source.IsSpecial():
		err = f.errorHere(errors.New("a socket or a device cannot be copied"))
	}
	if err != nil {
		source.close()
	}
	return source, err
}
