// Package sparse finds the parts of a file that hold data.
package sparse

import (
	"errors"
	"iter"

	"golang.org/x/sys/unix"
)

// Extents yields the offset and length of each run of data in a file's first size bytes. It moves
// the descriptor's offset. Where the filesystem cannot tell, everything is data.
func Extents(fd int, size int64) iter.Seq2[int64, int64] {
	return func(yield func(int64, int64) bool) {
		for offset := int64(0); offset < size; {
			start, err := unix.Seek(fd, offset, unix.SEEK_DATA)
			if errors.Is(err, unix.ENXIO) || start >= size {
				return
			}
			start = max(start, offset)
			end, err := unix.Seek(fd, start, unix.SEEK_HOLE)
			if err != nil || end <= start || end > size {
				end = size
			}
			if !yield(start, end-start) {
				return
			}
			offset = end
		}
	}
}
