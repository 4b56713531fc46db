package stdio

import (
	"cmp"
	"fmt"
	"io"

	"golang.org/x/sys/unix"
)

// orderLog, unless it is 0, gets a line for each piece of output: the stream's number, and the size.
var orderLog File

// LogOrderTo lets a caller that reads stdout and stderr apart put them back in order. It comes before any other call.
func LogOrderTo(log File) { orderLog = log }

// WantsOrder reports whether the caller has asked for that.
func WantsOrder() bool { return orderLog != 0 }

// Output returns the writer for a command's output to lockrun's stdout (1) or stderr (2).
func Output(fd int) io.Writer {
	if !WantsOrder() {
		return File(fd)
	}
	return loggedOutput(fd)
}

type loggedOutput File

func (l loggedOutput) Write(data []byte) (int, error) {
	count, err := File(l).Write(data)
	_, logErr := fmt.Fprintln(orderLog, int(l), count)
	return count, cmp.Or(err, logErr)
}

// relayInOrder relays stdout and stderr for a caller that [WantsOrder].
func (s *Streams) relayInOrder(limit int64) error {
	var streams []*Stream
	var err error
	for fd := 1; fd <= 2 && err == nil; fd++ {
		var read, write int
		if read, write, err = pipe(); err == nil {
			_ = unix.SetNonblock(read, true)
			s.Files[fd], s.childEnds = write, append(s.childEnds, write)
			streams = append(streams, &Stream{FD: read, Out: Output(fd)})
		}
	}
	var order *Order
	if err == nil {
		order, err = WatchOrder([]int{streams[0].FD, streams[1].FD})
	}
	for _, stream := range streams {
		if err != nil {
			stream.Close()
		} else if limit > 0 {
			stream.Out = NewCapped(stream.Out, limit)
		}
	}
	if err != nil {
		return err
	}
	stop, err := pumpInBackground(streams, order)
	if err != nil {
		return err
	}
	s.finishInOrder = func() {
		stop()
		for i, stream := range streams {
			out := &s.outputs[i+1]
			if out.err = stream.Err; limit > 0 && out.err == nil {
				out.dropped, out.err = stream.Out.(*Capped).Finish()
			}
		}
	}
	return nil
}
