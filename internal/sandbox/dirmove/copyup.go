package dirmove

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/sys/procfd"
)

const (
	// maxDepth bounds the stack, and the descriptors at two a level.
	maxDepth = 256
	// linkBudget bounds the bytes that remember files with several names. Past it, each name gets its own copy.
	linkBudget, linkCost = 16 << 20, 64
)

// treeCopy is the state of one copyUpTree.
type treeCopy struct {
	who    caller
	wanted func() bool
	top    operand
	// firstNames has, for each lower file with several names, the path from the top's parent of its copy.
	firstNames map[fstree.FileID]string
	spent      int
}

// visitor is given each entry after those beneath it. The top has no parent.
type visitor func(parent, e *entry, path string) error

// copyUpTree makes a directory one that the overlay can rename. It stops when wanted returns false.
//
// The files are copied first, which is slow and can run out of space, but moves nothing. Only then are the directories replaced,
// from the bottom up, so that just one at a time has its entries in two places.
func copyUpTree(who caller, wanted func() bool, top operand) error {
	if lower, err := top.isLowerDir(); !lower {
		return err
	}
	c := &treeCopy{who: who, wanted: wanted, top: top, firstNames: map[fstree.FileID]string{}}
	for _, visit := range []visitor{c.checkSize, c.copyUp, replace} {
		if err := c.walk(nil, top.name, top.name, 0, visit); err != nil {
			return err
		}
	}
	return nil
}

func (e operand) isLowerDir() (bool, error) {
	top, err := openEntry(e.parent, e.name)
	if err != nil {
		return false, err
	}
	defer top.close()
	if !top.IsDir() {
		return false, nil
	}
	if lower, err := top.mayBeLower(); !lower {
		return false, err
	}
	return top.isLower()
}

// walk leaves out the directories that are wholly in the upper layer. It fails at a mount point.
func (c *treeCopy) walk(parent *entry, name, path string, depth int, visit visitor) error {
	if !c.wanted() {
		return unix.ECANCELED
	}
	dir := c.top.parent
	if parent != nil {
		dir = parent.dir
	}
	e, err := openEntry(dir, name)
	if errors.Is(err, unix.ENOENT) { // another process has removed it
		return nil
	} else if err != nil {
		return err
	}
	defer e.close()
	if !e.IsDir() {
		return visit(parent, e, path)
	}
	switch lower, err := e.mayBeLower(); {
	case !lower:
		return err
	case !c.who.canChmod(e.Entry):
		return unix.EPERM
	case depth == maxDepth:
		return unix.ELOOP
	}
	if err := e.dir.Unlock(fstree.ToList); err != nil {
		return err
	}
	if err := e.dir.EachName(func(name string) error { return c.walk(e, name, path+"/"+name, depth+1, visit) }); err != nil {
		return err
	}
	return visit(parent, e, path)
}

// checkSize refuses a file that the caller could not have written.
func (c *treeCopy) checkSize(_, e *entry, _ string) error {
	if !e.IsDir() && uint64(e.Size) > c.who.maxFileSize {
		return unix.EFBIG
	}
	return nil
}

// copyUp has the overlay copy a file, by giving it the access time that it has.
func (c *treeCopy) copyUp(parent, e *entry, path string) error {
	if e.IsDir() || parent == nil {
		return nil
	}
	if first, found := c.firstNames[e.ID()]; found && e.Links > 1 && c.link(first, parent, e) == nil {
		return nil
	}
	if err := setTimes(e.fd, e.Atime, fstree.Time{Nsec: unix.UTIME_OMIT}); errors.Is(err, unix.EPERM) {
		return nil // it is another user's, and is copied when it is moved
	} else if err != nil || e.Links == 1 {
		return err
	}
	copied, err := fstree.Fstat(e.fd)
	if err == nil && copied.Links == 1 && c.spent < linkBudget {
		c.firstNames[e.ID()], c.spent = path, c.spent+len(path)+linkCost
	}
	return err
}

// link replaces a file with a hard link to its earlier copy. The overlay would make a separate copy for each name.
func (c *treeCopy) link(first string, parent, e *entry) error {
	cursor := fstree.NewCursor(c.top.parent)
	defer cursor.Close()
	dir, first, err := cursor.Seek(first)
	if err != nil {
		return err
	}
	copied, err := openEntry(dir, first)
	if err != nil {
		return err
	}
	defer copied.close()
	if copied.Mtime != e.Mtime || copied.Size != e.Size || copied.Mode != e.Mode {
		return unix.ESTALE
	}
	if err := parent.beginEdit(); err != nil {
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
