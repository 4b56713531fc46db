package snapshot

import (
	"cmp"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/fstree/longpath"
	"github.com/lockrun/lockrun/internal/sandbox/store/stack"
)

// noFile stands for the content of a record that has none to read.
const noFile = -1

// scanner turns a tree into records.
type scanner struct {
	reuse func(*record) bool
	emit  func(r *record, content int) error
	// linked has the first record of each file that has several names.
	linked map[fstree.FileID]*record
	// diverted has the entries that other code deals with.
	diverted map[fstree.FileID]func(parent *fstree.Dir, r *record) error
	paths    longpath.Tally
}

// newScanner returns one that calls emit for each record, with a descriptor if there is content to read. It first offers
// each regular file to reuse, which may be nil. If that fills in the location and attributes, the file is not opened.
func newScanner(reuse func(*record) bool, emit func(r *record, content int) error) *scanner {
	return &scanner{reuse: reuse, emit: emit, linked: map[fstree.FileID]*record{}, diverted: map[fstree.FileID]func(*fstree.Dir, *record) error{}}
}

// divertUpper leaves a directory to visit, and leaves out the files that list its shared layers.
func (s *scanner) divertUpper(path string, visit func(parent *fstree.Dir, r *record) error) error {
	skip := func(*fstree.Dir, *record) error { return nil }
	for suffix, visit := range map[string]func(*fstree.Dir, *record) error{"": visit, stack.BaseSuffix: skip, stack.SavedSuffix: skip} {
		e, err := fstree.Lstat(unix.AT_FDCWD, path+suffix)
		if err != nil {
			return fstree.ErrorAt(path+suffix, err)
		} else if e.Exists() {
			s.diverted[e.ID()] = visit
		}
	}
	return nil
}

func (s *scanner) scan(path string) error {
	defer fstree.LockModes(path)()
	e, err := fstree.Lstat(unix.AT_FDCWD, path) // before the mode is unlocked
	if err != nil {
		return fstree.ErrorAt(path, err)
	}
	top, err := fstree.OpenDir(path, fstree.Options{OneMount: true, UnlockDirs: fstree.ToList, UnlockFiles: true, Frozen: true})
	if err != nil {
		return err
	}
	return s.visitDir(top, &record{Entry: e, name: "."}, len("./"))
}

// visitDir emits a directory and all that it holds, and closes it. pathLength is that of its path, with a slash.
func (s *scanner) visitDir(d *fstree.Dir, r *record, pathLength int) (err error) {
	defer func() { err = cmp.Or(err, d.ErrorAt("", d.Close())) }()
	names, err := d.Names()
	if err == nil {
		r.xattrs, err = d.Xattrs("", fstree.AllXattrs)
	}
	if err == nil {
		err = s.emit(r, noFile)
	}
	if err != nil {
		return d.ErrorAt("", err)
	}
	for _, name := range names {
		if err := s.visit(d, name, pathLength+len(name)); err != nil {
			return err
		}
	}
	return d.ErrorAt("", s.emit(&record{}, noFile))
}

func (s *scanner) visit(d *fstree.Dir, name string, pathLength int) error {
	e, err := d.Lstat(name)
	if err = cmp.Or(err, s.paths.Add(pathLength)); err != nil {
		return d.ErrorAt(name, err)
	}
	r := &record{Entry: e, name: name}
	switch {
	case !e.Exists(): // its record would read as the end of the directory
		return d.ErrorAt(name, unix.ENOENT)
	case s.diverted[e.ID()] != nil:
		return s.diverted[e.ID()](d, r)
	case !e.IsDir():
		return d.ErrorAt(name, s.readFile(d, r, nil, s.emit))
	}
	child, err := d.Enter(name)
	if err != nil {
		return d.ErrorAt(name, err)
	}
	return s.visitDir(child, r, pathLength+1)
}

// readFile completes the record of anything but a directory, and passes it to emit. convert, if set, changes its attributes.
func (s *scanner) readFile(d *fstree.Dir, r *record, convert func(fstree.Xattrs) (fstree.Xattrs, error), emit func(r *record, content int) error) (err error) {
	if first := s.linked[r.ID()]; first != nil {
		again := *first
		again.name = r.name
		return emit(&again, noFile)
	}
	if r.Links > 1 {
		s.linked[r.ID()] = r
		r.linkGroup = int64(len(s.linked))
	}
	content := noFile
	switch {
	case !r.IsRegular():
		r.xattrs, err = d.Xattrs(r.name, fstree.AllXattrs)
	case s.reuse != nil && s.reuse(r):
		return emit(r, noFile)
	default:
		if content, err = d.OpenFile(r.name); err != nil {
			return err
		}
		defer unix.Close(content)
		// The descriptor is quicker, but only the name can unlock a file that its owner may not read.
		if r.xattrs, err = fstree.ReadXattrs(content, "", fstree.AllXattrs); errors.Is(err, unix.EACCES) {
			r.xattrs, err = d.Xattrs(r.name, fstree.AllXattrs)
		}
	}
	if err == nil && convert != nil {
		r.xattrs, err = convert(r.xattrs)
	}
	if err != nil {
		return err
	}
	return emit(r, content)
}
