package changes

import (
	"errors"
	"fmt"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/sys/asowner"
	"github.com/lockrun/lockrun/internal/sys/safejson"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// maxEntries limits the paths in a copy, a layer or a list of changes.
const maxEntries = 1 << 21

// openTree is a [Tree] that is ready to be read.
type openTree struct {
	// uppers are the tree's Upper and its Shared layers.
	uppers, lowers fstree.Overlay
	// manifest is nil for an overlay.
	manifest *manifest
	since    int64
	// baseline may be nil.
	baseline *Baseline
	ignored  sparedPaths
	// asOwner says that the reader has all the rights that it can get.
	asOwner bool
}

// ignoreUnreadable drops the error for a part of the lowers that even the owner may not read. The sandbox could not read it either.
func (t *openTree) ignoreUnreadable(err error) error {
	if t.asOwner && errors.Is(err, unix.EACCES) {
		return nil
	}
	return err
}

// cursors has one for each layer of an overlay.
type cursors []*fstree.Cursor

func cursorsIn(layers fstree.Overlay) (c cursors) {
	for _, top := range layers {
		c = append(c, fstree.NewCursor(top))
	}
	return c
}

func (c cursors) close() {
	for _, cursor := range c {
		cursor.Close()
	}
}

// treeWork reads a tree. It may run in another process, so it gets only its argument and the files that its caller passed.
type treeWork[In, Out any] func(*openTree, In, []*os.File) (Out, error)

// jobAsOwner returns a function that opens a tree and runs work on it through [asowner.Job]. That suits work
// that cannot be repeated, or that must see the ids as the sandbox did. It is for a package-level variable.
func jobAsOwner[In, Out any](name string, work treeWork[In, Out]) func(Tree, In, ...*os.File) (Out, error) {
	job := asowner.Job(name, func(r request[In], files []*os.File) (Out, error) { return serveRequest(r, files, true, work) })
	return func(tree Tree, in In, extra ...*os.File) (Out, error) { return sendRequest(tree, in, extra, job) }
}

// jobAsCallerFirst is [jobAsOwner] that first tries with the caller's own rights, which starts no process.
func jobAsCallerFirst[In, Out any](name string, work treeWork[In, Out]) func(Tree, In, ...*os.File) (Out, error) {
	asOwner := jobAsOwner(name, work)
	return func(tree Tree, in In, extra ...*os.File) (Out, error) {
		out, err := sendRequest(tree, in, extra, func(r request[In], files ...*os.File) (Out, error) { return serveRequest(r, files, false, work) })
		if errors.Is(err, unix.EACCES) {
			return asOwner(tree, in, extra...)
		}
		return out, err
	}
}

// request describes a Tree to the process that reads it. With it go the files of the upper directory,
// the shared layers, the lowers and the manifest, in that order.
type request[In any] struct {
	Shared      int
	Lowers      int
	HasManifest bool
	Ignore      []safejson.Name
	Since       int64
	Baseline    *Baseline
	In          In
}

func sinceOf(tree Tree) int64 {
	if tree.Since.IsZero() {
		return never
	}
	return tree.Since.UnixNano()
}

func sendRequest[In, Out any](tree Tree, in In, extra []*os.File, to func(request[In], ...*os.File) (Out, error)) (out Out, err error) {
	files, err := tree.openFiles()
	for _, file := range files {
		defer file.Close()
	}
	r := request[In]{Shared: len(tree.Shared), Lowers: len(tree.Lowers), HasManifest: tree.Manifest != "", Since: sinceOf(tree), In: in}
	for _, ignored := range tree.Ignore {
		r.Ignore = append(r.Ignore, safejson.Name(strings.TrimPrefix(path.Clean("/"+ignored), "/")))
	}
	if err == nil {
		r.Baseline, err = tree.loadBaseline()
	}
	if err == nil {
		out, err = to(r, append(files, extra...)...)
	}
	if err != nil {
		err = fmt.Errorf("read the changes to %s: %w", tree.name(), textfile.Plain(err))
	}
	return out, err
}

func serveRequest[In, Out any](r request[In], files []*os.File, asOwner bool, work treeWork[In, Out]) (out Out, err error) {
	t := &openTree{since: r.Since, baseline: r.Baseline, ignored: sparedPaths{}, asOwner: asOwner}
	layers := make(fstree.Overlay, 1+r.Shared+r.Lowers)
	t.uppers, t.lowers = layers[:1+r.Shared], layers[1+r.Shared:]
	defer layers.Close()
	var options fstree.Options
	if asOwner && os.Geteuid() != 0 { // there is no user namespace to be root in
		options = fstree.Options{UnlockDirs: fstree.ToList, UnlockFiles: true}
	}
	for i := range layers {
		if layers[i], err = fstree.DirFromFD(int(files[i].Fd()), options); err != nil {
			return out, err
		}
		options = fstree.Options{} // the other layers are not this sandbox's alone
	}
	if files = files[len(layers):]; r.HasManifest {
		if t.manifest, err = readManifest(files[0]); err != nil {
			return out, err
		}
		t.since, files = min(t.since, t.manifest.Began), files[1:]
	}
	for _, ignored := range r.Ignore {
		t.ignored.add(string(ignored))
	}
	return work(t, r.In, files)
}

// openFiles opens the files of a request. After an error, the caller still closes those that it got.
func (t Tree) openFiles() (files []*os.File, err error) {
	add := func(file *os.File, openErr error) {
		if err = openErr; err == nil {
			files = append(files, file)
		}
	}
	add(t.openStored(t.Upper, unix.O_PATH|unix.O_DIRECTORY))
	for i := 0; err == nil && i < len(t.Shared); i++ {
		add(openOwn(t.Shared[i]))
	}
	openLower := openOwn
	if t.isShare() {
		openLower = openShare
	}
	for i := 0; err == nil && i < len(t.Lowers); i++ {
		add(openLower(t.Lowers[i]))
	}
	if err != nil || t.Manifest == "" {
		return files, err
	}
	if add(t.openStored(t.Manifest, unix.O_RDONLY|unix.O_NONBLOCK)); err != nil {
		return files, err
	}
	if info, err := files[len(files)-1].Stat(); err != nil || !info.Mode().IsRegular() {
		return files, fstree.ErrorAt(t.Manifest, errors.New("it is no longer a regular file"))
	}
	return files, nil
}

// openOwn opens a directory by a path that lockrun trusts, and so follows links.
func openOwn(path string) (*os.File, error) {
	file, err := os.OpenFile(path, unix.O_PATH|unix.O_DIRECTORY, 0)
	return file, textfile.Plain(err)
}

// openShare opens a directory of the host's by the path that it had when it was shared. It follows no link,
// since a sandbox that could write above the directory may have put one there.
func openShare(path string) (*os.File, error) {
	return openWithoutLinks(unix.AT_FDCWD, path, unix.O_PATH|unix.O_DIRECTORY)
}

// openStored opens a path beneath the tree's Store.
func (t Tree) openStored(path string, flags int) (*os.File, error) {
	if t.Store == "" {
		return os.OpenFile(path, flags, 0)
	}
	store, err := openOwn(t.Store)
	if err != nil {
		return nil, err
	}
	defer store.Close()
	return openWithoutLinks(int(store.Fd()), strings.TrimPrefix(path, t.Store+"/"), flags)
}

func openWithoutLinks(dir int, path string, flags int) (*os.File, error) {
	fd, err := unix.Openat2(dir, path, &unix.OpenHow{Flags: uint64(flags | unix.O_CLOEXEC), Resolve: unix.RESOLVE_NO_SYMLINKS})
	if errors.Is(err, unix.ELOOP) {
		err = errors.New("its path now leads through a link")
	}
	if err != nil {
		return nil, fstree.ErrorAt(path, err)
	}
	return os.NewFile(uintptr(fd), path), nil
}

// asTop turns the result of openOwn or openShare into the top of a walk.
func asTop(file *os.File, err error) (*fstree.Dir, error) {
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return fstree.DirFromFD(int(file.Fd()), fstree.Options{})
}
