package boxfs

import (
	"archive/tar"
	"fmt"
	"io"

	"golang.org/x/sys/unix"
)

// The limits on a tree, in a tar or on disk. They bound the memory that its names take.
const (
	maxEntries   = 2_000_000
	maxNameBytes = 256 << 20
	maxPath      = unix.PathMax - 1
)

// visitor takes a tree's entries in turn, each described as in a tar, under a clean relative name.
// content is a regular file's.
type visitor func(entry *tar.Header, content io.Reader) error

// tally holds a tree to the limits.
type tally struct{ entries, nameBytes int }

func (t *tally) count(name string) error {
	t.entries++
	t.nameBytes += len(name)
	switch {
	case len(name) > maxPath:
		return errorAt(name[:100]+"...", refusal{fmt.Sprintf("the path is longer than the limit of %d bytes", maxPath), unix.ENAMETOOLONG})
	case t.entries > maxEntries:
		return errorAt(name, fmt.Errorf("there are more entries than the limit of %d", maxEntries))
	case t.nameBytes > maxNameBytes:
		return errorAt(name, fmt.Errorf("the paths add up to more than the limit of %d MiB", maxNameBytes>>20))
	}
	return nil
}
