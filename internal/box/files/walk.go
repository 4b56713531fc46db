package files

import (
	"archive/tar"
	"errors"
	"io"
	"os"
	"path"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// lookupBatch is how many files are open at once.
const lookupBatch = 128

var errKernels = errors.New("the kernel's own files can only be read one by one, with `lockrun box read`")

// walker reads a tree. It passes over sockets, devices, hidden paths, what vanishes meanwhile, and
// the insides of /proc and /sys.
type walker struct {
	*FS
	visit visitor
	// source is the tree's path, and prefix its name among the entries.
	source, prefix string
	// listed is the name of the directory in FS.dir.
	listed string
	// avoid is a directory to pass over: the one that is being copied to.
	avoid identity
	// firstNames has the files that have several.
	firstNames map[identity]string
	tally      tally
}

// walkInside visits what the directory at w.source holds.
func (w *walker) walkInside() error {
	w.firstNames = map[identity]string{}
	w.about(w.source)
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
	// Directories come last, so that no descriptor stays open on the way down.
	var subdirs []*tar.Header
	for some := range slices.Chunk(names, lookupBatch) {
		all, err := w.lookupAll(w.dir, some, forReading|withACLs)
		for i, file := range all {
			name := path.Join(dir, some[i])
			switch {
			case err != nil, errors.Is(file.err, unix.ENOENT):
			case file.err != nil:
				err = errorAt(path.Join(w.source, name), file.err)
			case !file.isDir():
				err = w.visitFile(name, file)
			case file.identity() != w.avoid && !file.isHidden():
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

// list makes w.dir a directory of the tree, and returns the names in it, in order.
func (w *walker) list(dir string) (names []string, err error) {
	var listing found
	w.about(path.Join(w.source, dir))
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
	if w.listed = dir; listing.isKernels() {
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
			if err := w.tally.count(path.Join(w.prefix, dir, name)); err != nil {
				return nil, err
			}
		}
		names = append(names, some...)
	}
}

// visitFile visits anything but a directory. name is "." if that is the whole tree.
func (w *walker) visitFile(name string, file found) (err error) {
	entry := describe(path.Join(w.prefix, name), file)
	first, seen := w.firstNames[file.identity()]
	switch {
	case entry.Typeflag == 0:
		return nil
	case seen:
		entry.Typeflag, entry.Linkname, entry.Size = tar.TypeLink, first, 0
	case entry.Typeflag == tar.TypeSymlink:
		if entry.Linkname, err = file.linkTarget(); err != nil {
			return errorAt(path.Join(w.source, name), err)
		}
	}
	if !seen && file.stat.Nlink > 1 && name != "." {
		w.firstNames[file.identity()] = entry.Name
	}
	return w.visit(entry, file.file)
}

// describe leaves the type at 0 for what is not copied.
func describe(name string, file found) *tar.Header {
	entry := &tar.Header{
		Name: name, Mode: int64(file.stat.Mode & permissions), Uid: int(file.stat.Uid), Gid: int(file.stat.Gid),
		ModTime: time.Unix(file.stat.Mtime.Sec, int64(file.stat.Mtime.Nsec)), Format: tar.FormatPAX,
	}
	file.addTo(entry)
	switch file.kind() {
	case unix.S_IFREG:
		entry.Typeflag, entry.Size = tar.TypeReg, int64(file.stat.Size)
	case unix.S_IFDIR:
		entry.Typeflag = tar.TypeDir
	case unix.S_IFLNK:
		entry.Typeflag = tar.TypeSymlink
	case unix.S_IFIFO:
		entry.Typeflag = tar.TypeFifo
	}
	return entry
}

// openSource opens the top of what is to be copied or exported.
func (f *FS) openSource(path string, flags lookupFlags) (found, error) {
	f.about(path)
	source, err := f.lookup(unix.AT_FDCWD, path, flags|forReading|withACLs)
	switch {
	case err != nil:
		return source, err
	case source.isKernels():
		err = f.errorHere(errKernels)
	case describe("", source).Typeflag == 0:
		err = f.errorHere(errors.New("a socket or a device cannot be copied"))
	}
	if err != nil {
		source.close()
	}
	return source, err
}
