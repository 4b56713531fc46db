package fstree

import (
	"bytes"
	"cmp"
	"errors"

	"golang.org/x/sys/unix"
)

const bufferSize = 256 << 10

// ErrShrank means that a file ended before the size that it was seen to have.
var ErrShrank = errors.New("the file shrank while it was read")

// Copier copies and compares the content of regular files. It keeps its buffers, and remembers which shortcuts
// the filesystem lacks, so one Copier should serve a whole tree. The zero Copier is ready for use.
type Copier struct {
	// PadShrunken is for a tree that others are editing. If a file shrinks while it is copied, the part that
	// it lost then reads as zeros. Otherwise the copy fails with [ErrShrank].
	PadShrunken bool

	buffers                [2][]byte
	noReflink, noCopyRange bool
}

func (c *Copier) buffer(which int, size int64) []byte {
	size = min(size, bufferSize)
	if int64(len(c.buffers[which])) < size {
		c.buffers[which] = make([]byte, min(2*size, bufferSize))
	}
	return c.buffers[which][:size]
}

// Copy fills the empty file to with the content of from, which has this size. It makes a reflink if it can,
// and otherwise keeps holes as holes.
func (c *Copier) Copy(to, from int, size int64) error {
	if size == 0 {
		return nil
	}
	if !c.noReflink {
		err := unix.IoctlFileClone(to, from)
		if err == nil {
			return nil
		}
		c.noReflink = errors.Is(err, unix.EOPNOTSUPP) // other errors depend on the two files
	}
	var end int64
	for offset, length := range Extents(from, size) {
		if err := c.CopyRange(to, offset, from, offset, length); c.PadShrunken && errors.Is(err, ErrShrank) {
			break
		} else if err != nil {
			return err
		}
		end = offset + length
	}
	if end < size {
		return unix.Ftruncate(to, size)
	}
	return nil
}

// CopyRange copies length bytes from one file to another.
func (c *Copier) CopyRange(to int, toOffset int64, from int, fromOffset, length int64) error {
	for length > 0 && !c.noCopyRange {
		copied, err := unix.CopyFileRange(from, &fromOffset, to, &toOffset, int(min(length, 1<<30)), 0)
		// Filesystems refuse this call in many ways. A real error comes up again below.
		if c.noCopyRange = err != nil || copied == 0; !c.noCopyRange {
			length -= int64(copied)
		}
	}
	for done := int64(0); done < length; done += bufferSize {
		buffer := c.buffer(0, length-done)
		count, readErr := ReadAt(from, buffer, fromOffset+done)
		if err := cmp.Or(writeAt(to, buffer[:count], toOffset+done), readErr); err != nil { // ErrShrank must not hide a failed write
			return err
		}
	}
	return nil
}

// Equal reports whether the first size bytes of a are those that b has from bOffset on. It skips the holes that both have.
func (c *Copier) Equal(a, b int, bOffset, size int64) (bool, error) {
	for offset := int64(0); offset < size; offset += bufferSize {
		if size > bufferSize {
			offset = min(NextData(a, offset, size), NextData(b, bOffset+offset, bOffset+size)-bOffset)
		}
		inA, inB := c.buffer(0, size-offset), c.buffer(1, size-offset)
		_, errA := ReadAt(a, inA, offset)
		_, errB := ReadAt(b, inB, bOffset+offset)
		if err := errors.Join(errA, errB); errors.Is(err, ErrShrank) {
			return false, nil
		} else if err != nil || !bytes.Equal(inA, inB) {
			return false, err
		}
	}
	return true, nil
}

// ReadAt fills a buffer from a file. If the file ends first, it returns the count so far and [ErrShrank].
func ReadAt(fd int, buffer []byte, offset int64) (total int, err error) {
	for total < len(buffer) {
		count, err := ignoringEINTR(func() (int, error) { return unix.Pread(fd, buffer[total:], offset+int64(total)) })
		if err != nil {
			return total, err
		} else if count == 0 {
			return total, ErrShrank
		}
		total += count
	}
	return total, nil
}

func writeAt(fd int, data []byte, offset int64) error {
	for len(data) > 0 {
		count, err := ignoringEINTR(func() (int, error) { return unix.Pwrite(fd, data, offset) })
		if err != nil {
			return err
		} else if count == 0 {
			return unix.EIO
		}
		data, offset = data[count:], offset+int64(count)
	}
	return nil
}
