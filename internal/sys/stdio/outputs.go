package stdio

import (
	"cmp"
	"io"

	"github.com/lockrun/lockrun/internal/event"
)

// outputSet passes a command's stdout and stderr to lockrun's own. It caps each, and logs their order if asked.
type outputSet struct {
	// limit is the cap on each stream, or zero.
	limit int64
	// merged is set if stderr goes through stdout's pipe.
	merged bool
	list   []*Output
	// caps is indexed by a stream's number.
	caps  [3]*cappedWriter
	turns turnLog
	// truncation is set by finish.
	truncation event.OutputTruncated
}

// add returns the output that copies fd to lockrun's stdout (1) or stderr (2).
func (o *outputSet) add(number, fd int) *Output {
	var to io.Writer = File(number)
	if o.limit > 0 {
		o.caps[number] = newCappedWriter(to, o.limit)
		to = o.caps[number]
	}
	if WantsOrder() && o.limit > 0 {
		to = o.turns.recording(number, to)
	} else if WantsOrder() {
		to = loggedOutput(number)
	}
	out := &Output{FD: fd, To: to, number: number}
	o.list = append(o.list, out)
	return out
}

// finish closes the outputs and writes the tails that the caps kept. A failure is left in the output's Err.
func (o *outputSet) finish() {
	var dropped [3]int64
	for _, out := range o.list {
		if out.close(); o.limit > 0 && out.Err == nil {
			dropped[out.number], out.Err = o.caps[out.number].finish()
		}
	}
	if len(o.turns.turns) > 0 {
		o.list[0].Err = cmp.Or(o.list[0].Err, o.turns.write(o.caps, dropped))
	}
	o.truncation = event.OutputTruncated{Limit: o.limit, Stdout: dropped[1], Stderr: dropped[2], Merged: o.merged}
}
