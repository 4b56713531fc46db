package stdio

import (
	"io"
	"strings"

	"github.com/lockrun/lockrun/internal/event"
)

// Capture keeps a command's stdout and stderr in memory, each alone and the two together. Each of the three is capped.
type Capture struct {
	limit int64
	// text and caps are indexed by a stream's number, and have the two together at zero.
	text [3]strings.Builder
	caps [3]*cappedWriter
}

// NewCapture returns a capture that keeps the head and the tail of each text, up to limit bytes.
func NewCapture(limit int64) *Capture {
	c := &Capture{limit: limit}
	for i := range c.caps {
		c.caps[i] = newCappedWriter(&c.text[i], limit)
	}
	return c
}

// Outputs returns what to pump, given the read ends of stdout and stderr.
func (c *Capture) Outputs(fds []int) (outputs []*Output) {
	for i, fd := range fds {
		outputs = append(outputs, &Output{FD: fd, To: io.MultiWriter(c.caps[i+1], c.caps[0])})
	}
	return outputs
}

// Finish returns the texts, and reports whether any was cut. It tells events if stdout or stderr was.
func (c *Capture) Finish(events event.Sink) (stdout, stderr, both string, cut bool) {
	var dropped [3]int64
	for i, capped := range c.caps {
		dropped[i], _ = capped.finish() // a Builder does not fail
	}
	if dropped[1]+dropped[2] > 0 {
		events.Emit(event.OutputTruncated{Limit: c.limit, Stdout: dropped[1], Stderr: dropped[2]})
	}
	return c.text[1].String(), c.text[2].String(), c.text[0].String(), dropped != [3]int64{}
}
