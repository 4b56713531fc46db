package dirmove

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/sandbox/broker"
	"github.com/lockrun/lockrun/internal/sys/procfd"
)

// argument locates a path of a rename: the caller's descriptor that it is relative to, and its index among the arguments.
type argument struct{ dir, index int }

// arguments are the two paths of a rename or a link.
type arguments struct{ from, to argument }

func plainArguments() arguments {
	return arguments{argument{unix.AT_FDCWD, 0}, argument{unix.AT_FDCWD, 1}}
}

func atArguments(h broker.Notification) arguments {
	return arguments{argument{h.Int(0), 1}, argument{h.Int(2), 3}}
}

// path is a rename's source or target. root is the caller's root, and start is where a relative path starts, or -1.
type path struct {
	root, start int
	// dir is empty or ends with a slash.
	dir, name string
}

func (a argument) read(h broker.Notification) (path, error) {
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

func openat2(dir int, text string, flags, resolve uint64) (fd int, err error) {
	how := unix.OpenHow{Flags: flags | unix.O_CLOEXEC, Resolve: resolve | unix.RESOLVE_NO_MAGICLINKS}
	for range 32 { // a lookup of ".." fails with EAGAIN if any rename on the machine races with it
		if fd, err = unix.Openat2(dir, text, &how); !errors.Is(err, unix.EAGAIN) {
			break
		}
	}
	return fd, err
}

// operand is a path whose directory has been opened.
type operand struct {
	parent *fstree.Dir
	name   string
	mount  uint64
}

// operands are a rename's source and target.
type operands []operand

func openOperands(paths ...path) (opened operands, err error) {
	for _, p := range paths {
		var parent *fstree.Dir
		fd, err := p.open(p.dir+".", 0)
		if err == nil {
			parent, err = fstree.DirFromFD(fd, onOverlay)
			unix.Close(fd)
		}
		if err != nil {
			opened.close()
			return nil, err
		}
		stat, _ := fstree.Fstat(parent.FD()) // no mount has the id 0
		opened = append(opened, operand{parent, p.name, stat.MountID})
	}
	return opened, nil
}

func (e operands) close() {
	for _, one := range e {
		_ = one.parent.Close()
	}
}

// couldSucceed is false if the rename will fail anyway or do nothing, so that no tree is copied in vain.
func (e operands) couldSucceed(flags int) bool {
	source, target := e[0], e[1]
	if source.mount != target.mount || !source.isWritable() || !target.isWritable() || source.contains(target) || target.contains(source) {
		return false
	}
	existing, err := openEntry(target.parent, target.name)
	if err != nil {
		return errors.Is(err, unix.ENOENT) && flags != unix.RENAME_EXCHANGE
	}
	defer existing.close()
	if flags != 0 || !existing.IsDir() {
		return flags == unix.RENAME_EXCHANGE
	}
	err = existing.dir.EachName(func(string) error { return unix.ENOTEMPTY })
	return err == nil || errors.Is(err, unix.EACCES)
}

func (e operand) isWritable() bool {
	return unix.Faccessat2(e.parent.FD(), ".", unix.W_OK|unix.X_OK, unix.AT_EACCESS) == nil
}

// contains reports whether other is e, or beneath it.
func (e operand) contains(other operand) bool { return strings.HasPrefix(other.path(), e.path()) }

func (e operand) path() string {
	parent, _ := os.Readlink(procfd.Path(e.parent.FD()))
	return parent + "/" + e.name + "/"
}
