package fstree

import (
	"errors"
	"strings"

	"golang.org/x/sys/unix"
)

// Cursor reaches paths of any length in one tree. It stays in the last directory that it reached,
// so paths are cheap if they come in the order of a walk.
type Cursor struct {
	top, current *Dir
	path         string
}

// NewCursor starts at top, which stays open after the cursor is closed.
func NewCursor(top *Dir) *Cursor { return &Cursor{top: top, current: top} }

// Seek returns the directory that holds a path, and the path's last name. The directory is valid until the next call.
func (c *Cursor) Seek(path string) (*Dir, string, error) {
	parent, name := Split(path)
	for c.path != parent && !IsBeneath(parent, c.path) {
		if err := c.leave(); errors.Is(err, ErrMoved) {
			c.Close() // start again from the top
		}
	}
	for c.path != parent {
		start := len(c.path) + min(len(c.path), 1)
		next, _, _ := strings.Cut(parent[start:], "/")
		child, err := c.current.Enter(next)
		if err != nil {
			return nil, name, err
		}
		c.current, c.path = child, parent[:start+len(next)]
	}
	return c.current, name, nil
}

// Lstat is [Cursor.Seek] that also describes the entry. If a directory on the way is missing, or is
// no directory, it returns a nil Dir and the zero Entry.
func (c *Cursor) Lstat(path string) (*Dir, string, Entry, error) {
	d, name, err := c.Seek(path)
	if err != nil && !isGone(err) {
		return nil, name, Entry{}, err
	}
	e, err := d.Lstat(name)
	return d, name, e, err
}

// OpenFile is [Dir.OpenFile] for a path.
func (c *Cursor) OpenFile(path string) (int, error) {
	d, name, err := c.Seek(path)
	if err != nil {
		return -1, err
	}
	return d.OpenFile(name)
}

// Close closes the directories that the cursor has entered.
func (c *Cursor) Close() {
	for c.current != c.top {
		_ = c.leave()
	}
}

func (c *Cursor) leave() error {
	err := c.current.Close()
	c.current = c.current.parent
	c.path, _ = Split(c.path)
	return err
}

// isGone reports whether a directory could not be entered or listed because it was removed or replaced.
func isGone(err error) bool { return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) }
