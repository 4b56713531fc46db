package fstree

import (
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/lockrun/lockrun/internal/fstree/longpath"
	"github.com/lockrun/lockrun/internal/sys/display"
)

// A path in a tree is clean and relative to the top, whose own path is "".

// Join returns the path of a name in a directory.
func Join(dir, name string) string {
	if dir == "" {
		return name
	}
	return dir + "/" + name
}

// Split undoes [Join].
func Split(path string) (dir, name string) {
	slash := strings.LastIndexByte(path, '/')
	return path[:max(slash, 0)], path[slash+1:]
}

// IsBeneath reports whether path lies anywhere inside dir.
func IsBeneath(path, dir string) bool {
	return dir == "" || len(path) > len(dir) && path[len(dir)] == '/' && path[:len(dir)] == dir
}

// TemporaryName returns a random name for a file that is about to be renamed or removed.
func TemporaryName() string { return fmt.Sprintf(".lockrun-%016x", rand.Uint64()) }

// ErrorAt adds to an error the path that it concerns. It returns nil for nil.
func ErrorAt(path string, err error) error {
	if err == nil || path == "" {
		return err
	}
	return fmt.Errorf("%s: %w", display.AbbreviatePath(path), err)
}

// Budget limits the entries of a tree and the total length of their paths, and so the memory that a walk takes.
type Budget struct {
	MaxEntries int
	Paths      longpath.Tally
	entries    int
}

// Spend counts one entry, and fails once the tree is over a limit.
func (b *Budget) Spend(path string) error {
	if b.entries++; b.entries > b.MaxEntries {
		return fmt.Errorf("there are more entries than the limit of %d", b.MaxEntries)
	}
	return b.Paths.Add(len(path))
}
