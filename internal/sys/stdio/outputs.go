package stdio

import (
	"bufio"
	"cmp"
	"fmt"
	"slices"
)

// maxTurns bounds the memory for the order of capped output. Past it, the order of the middle is forgotten.
const maxTurns = 1 << 18

// Outputs passes a command's stdout, and its stderr if that is apart, to lockrun's own, and caps each.
type Outputs struct {
	// Streams are to be pumped by one goroutine.
	Streams []*Stream

	caps []*Capped
	// A cap holds its tail back while the other stream goes on, so the order is logged from turns at the end.
	turns []turn
	total [2]int64
}

// turn is output to one stream, until the command wrote to the other. end is its offset before the cap.
type turn struct {
	stream int
	end    int64
}

// NewOutputs takes the descriptors to read. A limit of zero is no cap.
func NewOutputs(fds []int, limit int64) *Outputs {
	o := &Outputs{}
	for i, fd := range fds {
		stream := &Stream{FD: fd, Out: outputTo(i + 1)}
		if limit > 0 {
			o.caps, stream.Out = append(o.caps, NewCapped(File(i+1), limit)), cappedOutput{o, i}
		}
		o.Streams = append(o.Streams, stream)
	}
	return o
}

type cappedOutput struct {
	*Outputs
	stream int
}

func (c cappedOutput) Write(data []byte) (int, error) {
	if WantsOrder() {
		c.noteTurn(c.stream, len(data))
	}
	return c.caps[c.stream].Write(data)
}

func (o *Outputs) noteTurn(stream, size int) {
	o.total[stream] += int64(size)
	if last := len(o.turns) - 1; last >= 0 && o.turns[last].stream == stream {
		o.turns = o.turns[:last]
	} else if len(o.turns) == maxTurns {
		o.turns = slices.Delete(o.turns, maxTurns/2, maxTurns*3/4)
	}
	o.turns = append(o.turns, turn{stream, o.total[stream]})
}

// Finish writes what the caps held back, and returns how many bytes each left out. A failure is in the stream's Err.
func (o *Outputs) Finish() (dropped [2]int64) {
	for i, capped := range o.caps {
		if stream := o.Streams[i]; stream.Err == nil {
			dropped[i], stream.Err = capped.Finish()
		}
	}
	if len(o.turns) > 0 {
		o.Streams[0].Err = cmp.Or(o.Streams[0].Err, o.logTurns(dropped))
	}
	return dropped
}

// logTurns logs what is left of each turn after the cut.
func (o *Outputs) logTurns(dropped [2]int64) error {
	log := bufio.NewWriter(orderLog)
	var logged [2]int64
	for _, t := range o.turns {
		head := o.total[t.stream] - o.caps[t.stream].pastHead
		if kept := max(min(t.end, head), t.end-dropped[t.stream]); kept > logged[t.stream] {
			fmt.Fprintln(log, t.stream+1, kept-logged[t.stream])
			logged[t.stream] = kept
		}
	}
	return log.Flush()
}
