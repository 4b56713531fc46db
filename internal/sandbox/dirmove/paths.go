package dirmove

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sandbox/broker"
	"github.com/lockrun/lockrun/internal/sys/procfd"
)

// argument is a directory's descriptor in the caller, and the index of the path that starts there.
type argument struct{ dir, index int }

// path is one of a rename's two, with the caller's root and, if it is relative, where it starts.
type path struct {
	root, start int
	// dir is empty or ends with a slash.
	dir, name string
}

func (a argument) read(h broker.Held) (path, error) {
	text, err := h.Path(a.index)
	if err != nil {
		return path{}, err
	}
	p := path{start: -1}
	if p.dir, p.name = filepath.Split(strings.TrimRight(text, "/")); p.name == "" || p.name == "." || p.name == ".." {
		return p, unix.EBUSY
	}
	if p.root, err = unix.Open(h.Proc("root"), unix.O_PATH|unix.O_CLOEXEC, 0); err != nil || filepath.IsAbs(text) {
		return p, err
	}
	if p.start, err = h.Descriptor(a.dir); err != nil {
		unix.Close(p.root)
	}
	return p, err
}

func (p path) close() {
	unix.Close(p.root)
	if p.start >= 0 {
		unix.Close(p.start)
	}
}

// open finds a directory as the caller would, and looks at nothing outside the caller's root.
func (p path) open(text string, flags uint64) (int, error) {
	flags |= unix.O_PATH | unix.O_DIRECTORY
	if p.start >= 0 {
		fd, err := openat2(p.start, text, flags, unix.RESOLVE_BENEATH)
		if !errors.Is(err, unix.EXDEV) {
			return fd, err
		}
		start, err := os.Readlink(procfd.Path(p.start))
		if err != nil {
			return -1, err
		}
		text = start + "/" + text
	}
	return openat2(p.root, text, flags, unix.RESOLVE_IN_ROOT)
}

// end is a name in an open directory.
type end struct {
	parent int
	name   string
	mount  uint64
}

// ends are a rename's source and target.
type ends []end

func openEnds(paths ...path) (opened ends, err error) {
	for _, p := range paths {
		parent, err := p.open(p.dir+".", 0)
		if err != nil {
			opened.close()
			return nil, err
		}
		stat, _ := describe(parent) // no mount has the id 0
		opened = append(opened, end{parent, p.name, stat.Mnt_id})
	}
	return opened, nil
}

func (e ends) close() {
	for _, one := range e {
		unix.Close(one.parent)
	}
}

// couldSucceed spares a tree the copying when the rename will fail anyway, or do nothing.
func (e ends) couldSucceed(flags int) bool {
	source, target := e[0], e[1]
	if source.mount != target.mount || !source.isWritable() || !target.isWritable() || source.holds(target) || target.holds(source) {
		return false
	}
	fd, err := openEntry(target.parent, target.name, unix.O_PATH)
	if err != nil {
		return errors.Is(err, unix.ENOENT) && flags != unix.RENAME_EXCHANGE
	}
	defer unix.Close(fd)
	if flags != 0 {
		return flags == unix.RENAME_EXCHANGE
	}
	err = eachName(fd, func(string) error { return unix.ENOTEMPTY })
	return err == nil || errors.Is(err, unix.EACCES)
}

func (e end) isWritable() bool {
	return unix.Faccessat2(e.parent, ".", unix.W_OK|unix.X_OK, unix.AT_EACCESS) == nil
}

// holds reports whether other is e, or beneath it.
func (e end) holds(other end) bool { return strings.HasPrefix(other.path(), e.path()) }

func (e end) path() string {
	parent, _ := os.Readlink(procfd.Path(e.parent))
	return parent + "/" + e.name + "/"
}
