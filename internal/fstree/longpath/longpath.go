// Package longpath reaches paths that are longer than the kernel takes in one call, and defines the one
// limit on how deep a box's tree can be.
package longpath

import (
	"fmt"
	"iter"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sys/procfd"
)

// MaxTotal bounds the sum of the lengths of a tree's paths, which is what a list or a tar of it takes.
// It allows about 32,000 levels of one-letter names, and 2,800 of the longest.
const MaxTotal = 1 << 30

// ErrTooDeep says that a tree is past [MaxTotal].
var ErrTooDeep = fmt.Errorf("the tree is too large or too deep: its paths add up to more than the limit of %d GiB", MaxTotal>>30)

// Tally enforces the limit on one tree.
type Tally int64

// Add counts a path of this length.
func (t *Tally) Add(length int) error {
	if *t += Tally(length); *t > MaxTotal {
		return ErrTooDeep
	}
	return nil
}

// Check refuses a path that, with the directories above it, is past the limit by itself.
func Check(path string) error {
	var tally Tally
	for i := range len(path) {
		if path[i] == '/' && tally.Add(i) != nil {
			return ErrTooDeep
		}
	}
	return nil
}

// maxPiece leaves room for a directory's path in /proc/self/fd before it.
const maxPiece = unix.PathMax - 32

// Pieces splits a clean path between names, into parts that can each be opened from the one before.
func Pieces(path string) iter.Seq[string] {
	return func(yield func(string) bool) {
		rest := path
		for len(rest) > maxPiece {
			cut := strings.LastIndexByte(rest[:maxPiece], '/')
			if cut <= 0 { // the kernel refuses so long a name
				break
			}
			if !yield(rest[:cut]) {
				return
			}
			rest = rest[cut+1:]
		}
		yield(rest)
	}
}

// Open is openat2 of a directory, by a path of any length.
func Open(at int, path string, how unix.OpenHow) (fd int, err error) {
	fd = at
	for piece := range Pieces(path) {
		above := fd
		if fd, err = unix.Openat2(above, piece, &how); above != at {
			unix.Close(above)
		}
		if err != nil {
			break
		}
	}
	return fd, err
}

// Use calls work with a path that the kernel takes, and that leads where a clean one of any length does.
func Use(path string, work func(path string) error) error {
	slash := strings.LastIndexByte(path, '/')
	if len(path) <= maxPiece || slash <= 0 {
		return work(path)
	}
	dir, err := Open(unix.AT_FDCWD, path[:slash], unix.OpenHow{Flags: unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC})
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	return work(procfd.Path(dir) + path[slash:])
}
