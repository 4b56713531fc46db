package stdio

import "io"

// Capped passes on the first half of its limit at once, and keeps the last half for [Capped.Finish].
type Capped struct {
	out      io.Writer
	headLeft int64
	tailSize int64
	// tail grows to tailSize, and is then a ring whose oldest byte is at oldest.
	tail    []byte
	oldest  int
	dropped int64
}

// NewCapped returns one that writes to out.
func NewCapped(out io.Writer, limit int64) *Capped {
	return &Capped{out: out, headLeft: limit - limit/2, tailSize: limit / 2}
}

func (c *Capped) Write(data []byte) (int, error) {
	total := len(data)
	head := min(int64(total), c.headLeft)
	if _, err := c.out.Write(data[:head]); err != nil {
		return 0, err
	}
	c.headLeft -= head
	data = data[head:]

	fits := min(int64(len(data)), c.tailSize-int64(len(c.tail)))
	c.tail, data = append(c.tail, data[:fits]...), data[fits:]
	c.dropped += int64(len(data))
	for data = data[max(0, len(data)-len(c.tail)):]; len(data) > 0; {
		count := copy(c.tail[c.oldest:], data)
		c.oldest, data = (c.oldest+count)%len(c.tail), data[count:]
	}
	return total, nil
}

// Finish writes the tail, and returns how many bytes were left out before it.
func (c *Capped) Finish() (int64, error) {
	_, err := c.out.Write(c.tail[c.oldest:])
	if err == nil {
		_, err = c.out.Write(c.tail[:c.oldest])
	}
	return c.dropped, err
}
