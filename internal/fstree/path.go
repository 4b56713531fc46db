package fstree

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"

	"github.com/lockrun/lockrun/internal/fstree/longpath"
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

// Quote returns a path as it is, or as a quoted string if it could be misread or could control a terminal.
func Quote(path string) string {
	if quoted := strconv.Quote(path); len(quoted) != len(path)+2 {
		return quoted
	}
	return path
}

// Abbreviate is [Quote] for a message. It leaves out the middle of a very long path.
func Abbreviate(path string) string {
	const kept = 100
	if len(path) > 3*kept {
		path = path[:kept] + "..." + path[len(path)-kept:]
	}
	return Quote(path)
}

// ErrorAt adds to an error the path that it concerns. It returns nil for nil.
func ErrorAt(path string, err error) error {
	if err == nil || path == "" {
		return err
	}
	return fmt.Errorf("%s: %w", Abbreviate(path), err)
}

// Budget limits the entries of a tree and the total length of their paths, and so the memory that a walk takes.
type Budget struct {
	MaxEntries int
	entries    int
	paths      longpath.Tally
}

// Spend counts one entry, and fails once the tree is over a limit.
func (b *Budget) Spend(path string) error {
	if b.entries++; b.entries > b.MaxEntries {
		return fmt.Errorf("there are more entries than the limit of %d", b.MaxEntries)
	}
	return b.paths.Add(len(path))
}
