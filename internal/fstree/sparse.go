package fstree

import (
	"errors"
	"iter"

	"golang.org/x/sys/unix"
)

// The functions in this file move the descriptor's offset. Where a filesystem cannot tell holes, everything is data.

// NextData returns the first offset from this one on that is not in a hole, or size if there is none.
func NextData(fd int, offset, size int64) int64 {
	start, err := unix.Seek(fd, offset, unix.SEEK_DATA)
	if errors.Is(err, unix.ENXIO) {
		return size
	}
	return min(max(start, offset), size)
}

// Extents yields the offset and length of each run of data in a file's first size bytes.
func Extents(fd int, size int64) iter.Seq2[int64, int64] {
	return func(yield func(int64, int64) bool) {
		for offset := int64(0); offset < size; {
			start := NextData(fd, offset, size)
			if start == size {
				return
			}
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

// HasHoles reports whether a file has a hole in its first size bytes.
func HasHoles(fd int, size int64) bool {
	hole, err := unix.Seek(fd, 0, unix.SEEK_HOLE)
	return err == nil && hole < size
}
