package stdio

import (
	"io"
	"unicode/utf8"
)

// tailBlock is the size of the pieces in which a tail is kept. One growing slice would leave several
// times its size to the garbage collector.
const tailBlock = 64 << 10

// Capped passes on the first half of its limit at once, and keeps the last half for [Capped.Finish].
// Neither edge of the cut splits a UTF-8 character.
type Capped struct {
	out      io.Writer
	headLeft int64
	tailSize int64
	// tail is a ring of tailSize bytes, whose blocks are made as they are needed. pastHead counts all that it was given.
	tail     [][]byte
	pastHead int64
}

// NewCapped returns one that writes to out.
func NewCapped(out io.Writer, limit int64) *Capped {
	return &Capped{out: out, headLeft: limit - limit/2, tailSize: limit / 2}
}

func (c *Capped) Write(data []byte) (int, error) {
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
func (c *Capped) takeHead(data []byte) int64 {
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

// tailAt returns the ring from the place of the byte at an offset to the end of its block.
func (c *Capped) tailAt(offset int64) []byte {
	place := offset % c.tailSize
	if place/tailBlock == int64(len(c.tail)) {
		c.tail = append(c.tail, make([]byte, min(tailBlock, c.tailSize-place)))
	}
	return c.tail[place/tailBlock][place%tailBlock:]
}

// Finish writes the tail, and returns how many bytes were left out before it.
func (c *Capped) Finish() (dropped int64, err error) {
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
