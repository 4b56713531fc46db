package serve

import (
	"bytes"
	"math"
	"strconv"
)

// merger puts a command's stdout and stderr back in the order that lockrun's order log gives. It changes
// streams only at the end of a line. The log may come before or after the output that it describes.
type merger struct {
	send func(stream int, data []byte)
	// held is output that has come and has not been sent. These arrays are indexed by a stream's number.
	held         [streamStderr + 1]bytes.Buffer
	logged, sent [streamStderr + 1]int64
	turns        []turn
	// midLine is the stream whose last line is unfinished, or zero.
	midLine  int
	finished bool
}

// turn says that a stream comes next, up to an offset.
type turn struct {
	stream int
	end    int64
}

// addTurn takes a line of the log: a stream's number, and the size of a write.
func (m *merger) addTurn(line []byte) {
	number, text, _ := bytes.Cut(line, []byte(" "))
	stream := streamStdout
	if string(number) == "2" {
		stream = streamStderr
	}
	size, _ := strconv.ParseInt(string(text), 10, 64) // lockrun wrote it
	m.logged[stream] += size
	m.turns = append(m.turns, turn{stream, m.logged[stream]})
	m.advance()
}

func (m *merger) addOutput(stream int, data []byte) {
	m.held[stream].Write(data)
	m.advance()
}

// finish sends the rest, whether the log has it or not.
func (m *merger) finish() {
	m.turns, m.finished = append(m.turns, turn{streamStdout, math.MaxInt64}, turn{streamStderr, math.MaxInt64}), true
	m.advance()
}

func (m *merger) advance() {
	for ; len(m.turns) > 0; m.turns = m.turns[1:] {
		next := m.turns[0]
		if m.sent[next.stream] >= next.end {
			continue
		}
		if m.midLine != 0 && m.midLine != next.stream && !m.finishLine() {
			return
		}
		m.release(next.stream, int(min(next.end-m.sent[next.stream], int64(m.held[next.stream].Len()))))
		if m.sent[next.stream] < next.end && !m.finished {
			return
		}
	}
}

// finishLine sends what has come of the unfinished line, and reports whether that was all of it.
func (m *merger) finishLine() bool {
	line, _, isWhole := bytes.Cut(m.held[m.midLine].Bytes(), []byte("\n"))
	if isWhole {
		m.release(m.midLine, len(line)+1)
	} else {
		m.release(m.midLine, len(line))
	}
	return isWhole || m.finished
}

func (m *merger) release(stream, size int) {
	if size == 0 {
		return
	}
	data := m.held[stream].Next(size)
	m.sent[stream], m.midLine = m.sent[stream]+int64(size), stream
	if data[size-1] == '\n' {
		m.midLine = 0
	}
	m.send(stream, data)
}
