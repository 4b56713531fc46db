package dirmove

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sys/procfd"
)

const (
	// maxDepth bounds the stack, and the descriptors at two a level.
	maxDepth = 256
	// linkBudget bounds the bytes that remember files with several names. Past it, the names of a file part ways.
	linkBudget, linkCost = 16 << 20, 64
)

// job takes one tree into the upper layer.
type job struct {
	who    caller
	wanted func() bool
	top    end
	// firstNames has, for each lower file with several names, the path from the top's parent of its copy.
	firstNames map[fileID]string
	spent      int
}

type fileID struct {
	major, minor uint32
	inode        uint64
}

// visitor is given each entry after those beneath it. The top has no parent.
type visitor func(parent, e *entry, path string) error

// raise makes a directory one that the overlay can rename. It gives up once it is no longer wanted.
//
// What is slow or needs room comes first, and moves nothing. Only then are the directories replaced,
// from the bottom up, so that just one at a time has its entries in two places.
func raise(who caller, wanted func() bool, top end) error {
	if stuck, err := top.isStuck(); !stuck {
		return err
	}
	j := &job{who: who, wanted: wanted, top: top, firstNames: map[fileID]string{}}
	for _, visit := range []visitor{j.check, j.copyUp, replace} {
		if err := j.walk(nil, top.name, top.name, 0, visit); err != nil {
			return err
		}
	}
	return nil
}

func (e end) isStuck() (bool, error) {
	top, err := look(e.parent, e.name)
	if err != nil {
		return false, err
	}
	defer top.close()
	if !top.isDir() {
		return false, nil
	}
	if lower, err := top.mayBeLower(); !lower {
		return false, err
	}
	return top.isStuck()
}

// walk leaves out the directories that are wholly in the upper layer. It fails at a mount point.
func (j *job) walk(parent *entry, name, path string, depth int, visit visitor) error {
	if !j.wanted() {
		return unix.ECANCELED
	}
	dir := j.top.parent
	if parent != nil {
		dir = parent.fd
	}
	e, err := look(dir, name)
	if errors.Is(err, unix.ENOENT) { // another process has removed it
		return nil
	} else if err != nil {
		return err
	}
	defer e.close()
	if !e.isDir() {
		return visit(parent, e, path)
	}
	switch lower, err := e.mayBeLower(); {
	case !lower:
		return err
	case !j.who.canChmod(e.stat):
		return unix.EPERM
	case depth == maxDepth:
		return unix.ELOOP
	}
	if err := e.unlock(unix.S_IRUSR | unix.S_IXUSR); err != nil {
		return err
	}
	if err := eachName(e.fd, func(name string) error { return j.walk(e, name, path+"/"+name, depth+1, visit) }); err != nil {
		return err
	}
	return visit(parent, e, path)
}

// check adds to what the walk itself refuses.
func (j *job) check(_, e *entry, _ string) error {
	if !e.isDir() && e.stat.Size > j.who.largestFile {
		return unix.EFBIG
	}
	return nil
}

// copyUp has the overlay copy a file, by giving it the access time that it has.
func (j *job) copyUp(parent, e *entry, path string) error {
	if e.isDir() || parent == nil {
		return nil
	}
	id := fileID{e.stat.Dev_major, e.stat.Dev_minor, e.stat.Ino}
	if first, found := j.firstNames[id]; found && e.stat.Nlink > 1 && j.link(first, parent, e) == nil {
		return nil
	}
	if err := e.setTimes(unix.Timespec{Nsec: unix.UTIME_OMIT}); errors.Is(err, unix.EPERM) {
		return nil // it is another user's, and is copied when it is moved
	} else if err != nil || e.stat.Nlink == 1 {
		return err
	}
	copied, err := describe(e.fd)
	if err == nil && copied.Nlink == 1 && j.spent < linkBudget {
		j.firstNames[id], j.spent = path, j.spent+len(path)+linkCost
	}
	return err
}

// link puts another name of an earlier copy in a file's place. The overlay would copy each name apart.
func (j *job) link(first string, parent, e *entry) error {
	copied, err := look(j.top.parent, first)
	if err != nil {
		return err
	}
	defer copied.close()
	if copied.stat.Mtime != e.stat.Mtime || copied.stat.Size != e.stat.Size || copied.stat.Mode != e.stat.Mode {
		return unix.ESTALE
	}
	if err := parent.edit(); err != nil {
		return err
	}
	name := temporaryName()
	if err := unix.Linkat(unix.AT_FDCWD, procfd.Path(copied.fd), parent.fd, name, unix.AT_SYMLINK_FOLLOW); err != nil {
		return err
	}
	err = unix.Renameat(parent.fd, name, parent.fd, e.name)
	_ = unix.Unlinkat(parent.fd, name, 0)
	return err
}
