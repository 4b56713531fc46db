package changes

import (
	"errors"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// cursor reaches paths in one tree, at little cost if each is near the last.
type cursor struct {
	here *dir
	path string
}

// seek returns the directory that holds a path, valid until the next call, and the name there.
func (c *cursor) seek(path string) (*dir, string, error) {
	parent, name := split(path)
	for c.path != parent && !isBeneath(parent, c.path) {
		c.leave()
	}
	for c.path != parent {
		start := len(c.path) + min(len(c.path), 1)
		next, _, _ := strings.Cut(parent[start:], "/")
		child, err := c.here.enter(next)
		if err != nil {
			return nil, name, err
		}
		c.here, c.path = child, parent[:start+len(next)]
	}
	return c.here, name, nil
}

// look is seek that also says what is there. The directory is nil if something else is in its place.
func (c *cursor) look(path string) (*dir, string, node, error) {
	d, name, err := c.seek(path)
	if err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ENOTDIR) {
		return nil, name, node{}, err
	}
	n, err := d.look(name)
	return d, name, n, err
}

func (c *cursor) open(path string) (*os.File, error) {
	d, name, err := c.seek(path)
	if err != nil {
		return nil, err
	}
	return d.open(name)
}

func (c *cursor) leave() {
	c.here.close()
	c.here = c.here.parent
	c.path, _ = split(c.path)
}

func (c *cursor) close() {
	for c.here != nil {
		c.leave()
	}
}

// cursorAt returns a cursor that leaves top open.
func cursorAt(top *dir) (*cursor, func()) {
	c := &cursor{here: top}
	return c, func() {
		for c.here != top {
			c.leave()
		}
	}
}
