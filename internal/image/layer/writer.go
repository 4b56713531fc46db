package layer

import (
	"archive/tar"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"sort"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/fstree/acl"
	"github.com/lockrun/lockrun/internal/fstree/longpath"
)

// maxEntries is the limit for one layer.
const maxEntries = 4_000_000

// Writer unpacks tars into the top directory of a stack. Nothing else may change the stack meanwhile.
type Writer struct {
	// These count the files to which the caller could not give an owner, capabilities or an ACL.
	LostOwners, LostCapabilities, LostACLs int

	stack Stack
	top   int
	// parent is the directory of the latest entry, and parentFD is open on it in the top layer, or -1.
	parent   node
	parentFD int
	// trail has the nodes from the root to the parent, while parentFD is open.
	trail []node
	// unfinished directories get their mode, ACLs and time last. Filling them needs the mode, changes
	// the time, and would pass a default ACL on.
	unfinished map[string]attributes
	buffer     []byte

	// written has each path of the current tar and its ancestors: whiteouts do not hide those. It is nil during the first tar.
	written map[string]bool
	// cleared has the directories that the current tar has made opaque, and devices the paths of its skipped devices.
	cleared, devices map[string]bool
	tars             int
	budget           fstree.Budget
	// limit is the most that the current tar's files may hold, and left is what remains of it.
	limit, left int64
}

// NewWriter makes the directory top, to lie over lowers. Without lowers it takes any number of tars,
// and flattens them: it then needs neither whiteouts nor extended attributes from the filesystem.
func NewWriter(top string, lowers Stack) (*Writer, error) {
	if err := os.Mkdir(top, 0o700); err != nil {
		return nil, err
	}
	fd, err := unix.Open(top, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	w := &Writer{stack: append(Stack{top}, lowers...), top: fd, parentFD: -1, unfinished: map[string]attributes{}, buffer: make([]byte, 256<<10)}
	// ACLs inherited from the store would pass on to everything in it.
	_, _ = unix.Fremovexattr(fd, acl.Default), unix.Fremovexattr(fd, acl.Access)
	root := impliedDirectory()
	if len(lowers) > 0 {
		root, err = attributesOnDisk(lowers[0])
	}
	if err == nil {
		err = w.setDirectoryAttributes("", root)
	}
	if err != nil {
		w.Close()
		return nil, err
	}
	return w, nil
}

// Close releases the writer's descriptors.
func (w *Writer) Close() {
	w.leave()
	unix.Close(w.top)
}

// Apply unpacks one uncompressed tar, whose files may hold at most limit bytes together.
func (w *Writer) Apply(stream io.Reader, limit int64) error {
	if w.tars++; w.tars > 1 {
		w.written = map[string]bool{}
	}
	w.cleared, w.devices, w.budget = map[string]bool{}, map[string]bool{}, fstree.Budget{MaxEntries: maxEntries}
	w.limit, w.left = limit, limit
	archive := tar.NewReader(stream)
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
			return fmt.Errorf("read the tar: %w", err)
		}
		// A sparse file is larger than its part of the stream.
		if err = w.spend(max(header.Size, 0)); err == nil {
			err = w.add(header, archive)
		}
		if pathErr, ok := errors.AsType[*os.PathError](err); ok {
			err = pathErr.Err
		}
		if err != nil {
			return fmt.Errorf("entry %.300q: %w", header.Name, err)
		}
	}
}

// Finish gives the directories their modes and times.
func (w *Writer) Finish() error {
	deepestFirst := func(a, b string) int { return cmp.Compare(len(b), len(a)) }
	for _, dir := range slices.SortedFunc(maps.Keys(w.unfinished), deepestFirst) {
		fd, err := w.openDirectory(dir)
		if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
			continue // a later entry replaced it
		}
		if err == nil {
			if err = w.unfinished[dir].setTime(fd, "."); err == nil {
				err = w.setMode(fd, w.unfinished[dir])
			}
			unix.Close(fd)
		}
		if err != nil {
			return fmt.Errorf("directory %.300q: %w", dir, err)
		}
	}
	return nil
}

// split returns an entry's directory, in the form of a node's path, and its last name. Both are empty for the root.
func split(entry string) (dir, name string, err error) {
	clean := path.Clean(strings.TrimLeft(entry, "/"))
	if clean == ".." || strings.HasPrefix(clean, "../") {
		return "", "", errOutside
	}
	if clean == "." {
		return "", "", nil
	}
	dir, name = path.Split("/" + clean)
	return strings.TrimSuffix(dir, "/"), name, longpath.Check(clean)
}

func (w *Writer) spend(size int64) error {
	if w.left -= size; w.left < 0 {
		return TooLarge(w.limit)
	}
	return nil
}

// openDirectory opens a directory of the top layer. Every write goes through here, so the kernel too
// checks that none follows a link or leaves the layer.
func (w *Writer) openDirectory(path string) (int, error) {
	return longpath.Open(w.top, "."+path, unix.OpenHow{
		Flags: unix.O_RDONLY | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS,
	})
}

func (w *Writer) inTop(n node) bool { return n.Exists() && n.layers[0] == w.stack[0] }

// below returns a directory as it would be without the top layer.
func (w *Writer) below(dir node) node {
	if w.inTop(dir) {
		dir.layers = dir.layers[1:]
	}
	return dir
}

// enter makes a directory the parent. The top layer gets each directory on the way that it lacks,
// with the attributes that the layers below gave it.
func (w *Writer) enter(dir string) error {
	if w.parentFD >= 0 && w.parent.path == dir {
		return nil
	}
	// Start from the part of the trail that still applies, or each entry of a deep tree would look up all its ancestors again.
	trail := []node{w.stack.root()}
	if w.parentFD >= 0 {
		inside := dir + "/"
		trail = w.trail[:sort.Search(len(w.trail), func(i int) bool { return !strings.HasPrefix(inside, w.trail[i].path+"/") })]
	}
	w.leave()
	trail, err := resolve(trail, dir[len(trail[len(trail)-1].path):]+"/.", true)
	if err != nil {
		return err
	}
	for i, step := range trail {
		if w.inTop(step) {
			continue
		}
		attrs := impliedDirectory()
		if step.Exists() {
			attrs, err = attributesOnDisk(step.onDisk())
		}
		if err == nil {
			err = w.budget.Spend(step.path)
		}
		if err == nil {
			err = w.moveTo(trail[i-1])
		}
		if err == nil {
			err = w.makeDirectory(path.Base(step.path), attrs)
		}
		if err != nil {
			w.leave()
			return err
		}
		trail[i].layers, trail[i].Mode = append(Stack{w.stack[0]}, step.layers...), unix.S_IFDIR
	}
	// Through a link the path that is remembered can be far longer than the name that was counted.
	if err := w.budget.Paths.Add(max(len(trail[len(trail)-1].path)-len(dir), 0)); err != nil {
		w.leave()
		return err
	}
	w.trail = trail
	return w.moveTo(trail[len(trail)-1])
}

func (w *Writer) moveTo(dir node) error {
	w.leave()
	fd, err := w.openDirectory(dir.path)
	if err == nil {
		w.parent, w.parentFD = dir, fd
	}
	return err
}

func (w *Writer) leave() {
	if w.parentFD >= 0 {
		unix.Close(w.parentFD)
	}
	w.parentFD = -1
}
