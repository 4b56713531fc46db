package files

import (
	"errors"
	"math"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/nsexec"
)

// CopyIn copies a file or tree of the host into the box, by the rules of docker cp.
func (f *FS) CopyIn(hostPath, path string) (err error) {
	defer addVerb(&err, "copy")
	return onHost(func(host *FS) error { return copyTree(host, hostPath, f, path) })
}

// CopyOut copies a file or tree of the box to the host, by the rules of docker cp. But if hostPath is
// a link, the box may have put it there, so it is followed only if it ends in a slash.
func (f *FS) CopyOut(path, hostPath string) (err error) {
	defer addVerb(&err, "copy")
	return onHost(func(host *FS) error { return copyTree(f, path, host, hostPath) })
}

// onHost gives work the caller's own view of the host, so that copies in both directions use the same code and checks.
func onHost(work func(host *FS) error) error {
	executor, pid, err := nsexec.Spawn(nil)
	if err != nil {
		return errorAt("on the host", err)
	}
	defer nsexec.Reap(pid, nil)
	defer executor.Close()
	host := New(executor, math.MaxInt64)
	host.isHost = true
	return work(host)
}

func copyTree(origin *FS, from string, target *FS, to string) error {
	source, err := origin.openSource(from, 0)
	if err != nil {
		return err
	}
	defer source.close()
	parent, name, err := target.enterDestination(to, from, source.IsDir())
	if err != nil {
		return err
	}
	w := origin.newWalker(from, name)
	return target.unpack(parent, func(u *unpacker) error {
		if w.visit = u.add; !source.IsDir() {
			return w.visitFile(".", source)
		}
		if err := u.add(describe(w.prefix, source), nil); err != nil {
			return err
		}
		// Through a share, the copy may lie inside its source.
		top, err := u.stat(u.dir, ".", 0)
		if err != nil {
			return err
		}
		w.avoid = top.ID()
		return w.walkInside()
	})
}

// enterDestination makes f.dir the directory that gets the copy, and returns its path and the copy's
// name there. That is "." if only a directory's contents are copied.
func (f *FS) enterDestination(to, from string, fromDir bool) (parent, name string, err error) {
	f.setSubject(to)
	flags, openFlags := followLink, unix.O_PATH
	if f.isHost {
		flags, openFlags = 0, unix.O_PATH|unix.O_NOFOLLOW
	}
	existing, err := f.stat(unix.AT_FDCWD, to, flags)
	switch {
	case err != nil:
		return "", "", err
	case existing.isHidden:
		return "", "", f.errorHere(errHidden)
	case existing.IsSymlink():
		return "", "", f.errorHere(errors.New("the destination is a link; remove it, name what it leads to, or for a directory add a slash"))
	case to == "":
		return "", "", f.errorHere(unix.ENOENT)
	case existing.IsDir():
		f.openDir(f.dir, unix.AT_FDCWD, to, openFlags, 0)
		return to, nameOfCopy(from), f.run()
	case fromDir && existing.Exists():
		return "", "", f.errorHere(explainedError{"a directory cannot be copied onto a file", unix.ENOTDIR})
	case fromDir:
		to = strings.TrimRight(strings.TrimSuffix(to, "/."), "/")
	case strings.HasSuffix(to, "/") || strings.HasSuffix(to, "/."):
		return "", "", f.errorHere(explainedError{"no such directory", unix.ENOENT})
	case existing.Exists() && !existing.IsRegular():
		return "", "", f.errorHere(errNotRegular)
	}
	if parent, name = path.Split(to); f.isHost {
		return parent, name, f.enter(unix.AT_FDCWD, parent, false)
	}
	name, err = f.enterParent(to, false)
	return parent, name, err
}

// nameOfCopy returns the name that a source gets inside a directory.
func nameOfCopy(source string) string {
	if _, name := path.Split(strings.TrimRight(source, "/")); isName(name) {
		return name
	}
	return "."
}
