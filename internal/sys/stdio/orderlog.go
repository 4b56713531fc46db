package stdio

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"slices"
	"sync"
)

// orderLog gets a line for each piece of output, with the stream's number and the size. Zero means that there is none.
var orderLog File

// LogOrderTo lets a caller that reads stdout and stderr apart put them back in order. It must come before a command's [Streams].
func LogOrderTo(log File) { orderLog = log }

// WantsOrder reports whether [LogOrderTo] has been called.
func WantsOrder() bool { return orderLog != 0 }

// loggedOutput is lockrun's stdout or stderr, with each write logged as it happens.
type loggedOutput File

func (l loggedOutput) Write(data []byte) (int, error) {
	count, err := File(l).Write(data)
	_, logErr := fmt.Fprintln(orderLog, int(l), count)
	return count, cmp.Or(err, logErr)
}

// maxTurns bounds the memory of a turnLog. Past it, the order of the middle of the output is forgotten.
const maxTurns = 1 << 18

// turnLog remembers the order of capped output. That cannot be logged as it is written, since a cap
// keeps one stream's tail back while the other stream goes on.
type turnLog struct {
	mutex sync.Mutex
	turns []turn
	// total is indexed by a stream's number.
	total [3]int64
}

// turn is a series of writes to one stream. end is the stream's length after it, before any is cut.
type turn struct {
	stream int
	end    int64
}

// recording returns a writer that records each write to a stream and passes it on.
func (l *turnLog) recording(stream int, to io.Writer) io.Writer {
	return writerFunc(func(data []byte) (int, error) {
		l.record(stream, len(data))
		return to.Write(data)
	})
}

func (l *turnLog) record(stream, size int) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.total[stream] += int64(size)
	if last := len(l.turns) - 1; last >= 0 && l.turns[last].stream == stream {
		l.turns = l.turns[:last]
	} else if len(l.turns) == maxTurns {
		l.turns = slices.Delete(l.turns, maxTurns/2, maxTurns*3/4)
	}
	l.turns = append(l.turns, turn{stream, l.total[stream]})
}

// write logs what the caps left of each turn.
func (l *turnLog) write(caps [3]*cappedWriter, dropped [3]int64) error {
	log := bufio.NewWriter(orderLog)
	var logged [3]int64
	for _, t := range l.turns {
		head := l.total[t.stream] - caps[t.stream].pastHead
		if kept := max(min(t.end, head), t.end-dropped[t.stream]); kept > logged[t.stream] {
			fmt.Fprintln(log, t.stream, kept-logged[t.stream])
			logged[t.stream] = kept
		}
	}
	return log.Flush()
}
