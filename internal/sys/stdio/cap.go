package stdio

import (
	"io"
	"unicode/utf8"
)

// tailBlock is the size of the pieces in which a tail is kept. One growing slice would leave several
// times its size to the garbage collector.
const tailBlock = 64 << 10

// cappedWriter passes on the head of a stream at once, up to half of its limit. It keeps the tail, of the
// same size, until finish is called. Neither edge of the cut between them splits a UTF-8 character.
type cappedWriter struct {
	out      io.Writer
	headLeft int64
	tailSize int64
	// tail is a ring buffer of tailSize bytes, whose blocks are allocated as they are needed.
	tail [][]byte
	// pastHead counts every byte that came after the head.
	pastHead int64
}

func newCappedWriter(out io.Writer, limit int64) *cappedWriter {
	return &cappedWriter{out: out, headLeft: limit - limit/2, tailSize: limit / 2}
}

func (c *cappedWriter) Write(data []byte) (int, error) {
	total := len(data)
	if c.headLeft > 0 {
		head := c.takeHead(data)
		if _, err := c.out.Write(data[:head]); err != nil {
			return 0, err
		}
		data = data[head:]
	}
	for len(data) > 0 && c.tailSize > 0 {
		count := copy(c.tailAt(c.pastHead), data)
		c.pastHead, data = c.pastHead+int64(count), data[count:]
	}
	c.pastHead += int64(len(data))
	return total, nil
}

// takeHead returns how much of data belongs to the head. That ends early at a character that would
// not fit, and leaves its room to the tail.
func (c *cappedWriter) takeHead(data []byte) int64 {
	head := min(int64(len(data)), c.headLeft)
	for start := max(c.headLeft-utf8.UTFMax+1, 0); start < head; start++ {
		if start+characterSize(data[start]) > c.headLeft {
			c.tailSize, c.headLeft = c.tailSize+c.headLeft-start, 0
			return start
		}
	}
	c.headLeft -= head
	return head
}

// characterSize returns the size of the UTF-8 character that a byte starts, or 1. The rest may not have come yet.
func characterSize(first byte) int64 {
	switch {
	case first < 0xc2 || first > 0xf4:
		return 1
	case first < 0xe0:
		return 2
	case first < 0xf0:
		return 3
	}
	return 4
}

// tailAt returns the part of the ring buffer that starts at an offset past the head, and ends with its block.
func (c *cappedWriter) tailAt(offset int64) []byte {
	place := offset % c.tailSize
	if place/tailBlock == int64(len(c.tail)) {
		c.tail = append(c.tail, make([]byte, min(tailBlock, c.tailSize-place)))
	}
	return c.tail[place/tailBlock][place%tailBlock:]
}

// finish writes the tail, and returns how many bytes were left out before it.
func (c *cappedWriter) finish() (dropped int64, err error) {
	if dropped = max(c.pastHead-c.tailSize, 0); dropped > 0 {
		for limit := min(dropped+utf8.UTFMax-1, c.pastHead); dropped < limit && !utf8.RuneStart(c.tailAt(dropped)[0]); {
			dropped++
		}
	}
	for offset := dropped; offset < c.pastHead && err == nil; {
		block := c.tailAt(offset)
		block = block[:min(int64(len(block)), c.pastHead-offset)]
		_, err = c.out.Write(block)
		offset += int64(len(block))
	}
	return dropped, err
}
