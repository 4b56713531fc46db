package files

import (
	"archive/tar"
	"fmt"
	"io"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree/longpath"
)

const (
	// maxEntries, with the limit on paths, bounds the memory that a tree's names take.
	maxEntries = 2_000_000
	// maxTarget is the longest that a symbolic link's can be.
	maxTarget = unix.PathMax - 1
)

// visitor takes a tree's entries in turn, each described as in a tar, under a clean relative name.
// content is a regular file's.
type visitor func(entry *tar.Header, content io.Reader) error

// tally holds a tree to the limits.
type tally struct {
	entries int
	paths   longpath.Tally
}

func (t *tally) count(name string) error {
	if t.entries++; t.entries > maxEntries {
		return errorAt(name, fmt.Errorf("there are more entries than the limit of %d", maxEntries))
	}
	if err := t.paths.Add(len(name)); err != nil {
		return errorAt(name, err)
	}
	return nil
}
