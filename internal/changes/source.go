package changes

import (
	"errors"
	"fmt"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree/longpath"
	"github.com/lockrun/lockrun/internal/sys/asowner"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// source is an open [Tree].
type source struct {
	upper  *dir
	lowers stack
	// copied is nil for an overlay.
	copied *manifest
	since  int64
	// baseline may be nil.
	baseline *Baseline
	// ignored has the paths in Tree.Ignore.
	ignored spared
	// asOwner says that no greater rights can be had.
	asOwner bool
}

// request is a Tree, less its files, on the way to the process that reads it.
type request[In any] struct {
	Lowers      int
	HasManifest bool
	Ignore      []textfile.Name
	Since       int64
	Baseline    *Baseline
	In          In
}

// reader makes work on a source into a function of a tree, which works with the caller's own rights and,
// if those are refused, once more with the owner's. It is for a package-level variable.
func reader[In, Out any](name string, work func(*source, In, []*os.File) (Out, error)) func(Tree, In, ...*os.File) (Out, error) {
	asOwner := ownersReader(name, work)
	return func(tree Tree, in In, extra ...*os.File) (Out, error) {
		out, err := send(tree, in, extra, func(r request[In], files ...*os.File) (Out, error) { return receive(r, files, false, work) })
		if errors.Is(err, unix.EACCES) {
			return asOwner(tree, in, extra...)
		}
		return out, err
	}
}

// ownersReader is reader for work that cannot be done twice, or must see the ids that the sandbox saw.
func ownersReader[In, Out any](name string, work func(*source, In, []*os.File) (Out, error)) func(Tree, In, ...*os.File) (Out, error) {
	job := asowner.Job(name, func(r request[In], files []*os.File) (Out, error) { return receive(r, files, true, work) })
	return func(tree Tree, in In, extra ...*os.File) (Out, error) { return send(tree, in, extra, job) }
}

func send[In, Out any](tree Tree, in In, extra []*os.File, to func(request[In], ...*os.File) (Out, error)) (out Out, err error) {
	var files []*os.File
	defer func() {
		for _, file := range files {
			file.Close()
		}
		if err != nil {
			err = fmt.Errorf("read the changes to %s: %w", tree.name(), textfile.Plain(err))
		}
	}()
	upper, err := tree.openStored(tree.Upper, unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return out, err
	}
	files = append(files, upper)
	for _, path := range tree.Lowers {
		open := openOwn
		if tree.isShared() {
			open = openShared
		}
		file, err := open(path)
		if err != nil {
			return out, err
		}
		files = append(files, file)
	}
	r := request[In]{Lowers: len(tree.Lowers), HasManifest: tree.Manifest != "", Since: never, In: in}
	if r.HasManifest {
		file, err := tree.openStored(tree.Manifest, unix.O_RDONLY|unix.O_NONBLOCK)
		if err != nil {
			return out, err
		}
		files = append(files, file)
		if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
			return out, at(tree.Manifest, errNotFile)
		}
	}
	if r.Baseline, err = tree.baseline(); err != nil {
		return out, err
	}
	if !tree.Since.IsZero() {
		r.Since = tree.Since.UnixNano()
	}
	for _, ignored := range tree.Ignore {
		r.Ignore = append(r.Ignore, textfile.Name(strings.TrimPrefix(path.Clean("/"+ignored), "/")))
	}
	return to(r, append(files, extra...)...)
}

func receive[In, Out any](r request[In], files []*os.File, asOwner bool, work func(*source, In, []*os.File) (Out, error)) (out Out, err error) {
	s := &source{since: r.Since, baseline: r.Baseline, ignored: spared{}, asOwner: asOwner, lowers: make(stack, r.Lowers)}
	var rights uint32
	if asOwner && os.Geteuid() != 0 { // there is no user namespace to be root in
		rights = toRead
	}
	if s.upper, err = openTop(files[0], rights); err != nil {
		return out, err
	}
	defer s.upper.close()
	defer s.lowers.close()
	for i := range s.lowers {
		if s.lowers[i], err = openTop(files[1+i], 0); err != nil {
			return out, err
		}
	}
	if files = files[1+r.Lowers:]; r.HasManifest {
		if s.copied, err = readManifest(files[0]); err != nil {
			return out, err
		}
		s.since, files = min(s.since, s.copied.Began), files[1:]
	}
	for _, ignored := range r.Ignore {
		s.ignored.add(string(ignored))
	}
	return work(s, r.In, files)
}

// excuse passes over a part of the lowers that nobody here may read: the sandbox could not either.
func (s *source) excuse(err error) error {
	if s.asOwner && errors.Is(err, unix.EACCES) {
		return nil
	}
	return err
}

// maxEntries, with the limit on paths, bounds the memory of a walk.
const maxEntries = 1 << 21

type budget struct {
	entries int
	paths   longpath.Tally
}

func (b *budget) spend(path string) error {
	if b.entries++; b.entries > maxEntries {
		return fmt.Errorf("the tree has more entries than the limit of %d", maxEntries)
	}
	return b.paths.Add(len(path))
}
