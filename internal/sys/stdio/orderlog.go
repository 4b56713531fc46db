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

// outputTo returns the writer for a command's output to lockrun's stdout (1) or stderr (2).
func outputTo(fd int) io.Writer {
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
	var readEnds []int
	var order *Order
	var err error
	for fd := 1; fd <= 2 && err == nil; fd++ {
		var read, write int
		if read, write, err = pipe(); err == nil {
			s.Files[fd], s.childEnds, readEnds = write, append(s.childEnds, write), append(readEnds, read)
		}
	}
	if err == nil {
		order, err = WatchOrder(readEnds)
	}
	if err != nil {
		for _, fd := range readEnds {
			unix.Close(fd)
		}
		return err
	}
	outputs := NewOutputs(readEnds, limit)
	stop, err := pumpInBackground(outputs.Streams, order)
	if err != nil {
		return err
	}
	s.finishInOrder = func() {
		stop()
		for i, dropped := range outputs.Finish() {
			s.outputs[i+1] = output{dropped, outputs.Streams[i].Err}
		}
	}
	return nil
}
