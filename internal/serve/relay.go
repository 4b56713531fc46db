package serve

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sys/stdio"
)

// A call's streams.
const (
	streamStdin = iota
	streamStdout
	streamStderr
	streamMessages
	streamResult
	streamOrder
	streamCount
)

// relay carries one call's streams between their pipes and the client. Each call has new pipes, so that nothing
// that an earlier one left running can reach them.
type relay struct {
	*server
	// ours has the end of each output's pipe that is read here, and theirs the command line's end of every pipe. Others are -1.
	ours, theirs [streamCount]int
	finished     chan struct{}
	running      sync.WaitGroup

	// order is nil unless the call wants its output in order.
	order *merger
	// unfinished has the start of the next line of each stream that consists of lines.
	unfinished [streamCount][]byte
	report
}

// startRelay returns a relay that must be finished, even after an error.
func (s *server) startRelay(c *call) (r *relay, err error) {
	r = &relay{server: s, finished: make(chan struct{})}
	for stream, wanted := range [streamCount]bool{c.Input, true, true, true, c.Result, c.Ordered} {
		if r.ours[stream], r.theirs[stream] = -1, -1; wanted && err == nil {
			r.ours[stream], r.theirs[stream], err = stdio.Pipe()
		}
	}
	if c.Ordered {
		r.order = &merger{send: r.sendOutput}
	}
	if read, write := r.ours[streamStdin], r.theirs[streamStdin]; read >= 0 {
		r.ours[streamStdin], r.theirs[streamStdin] = -1, read
		r.running.Go(func() { r.passInput(c, write) })
	}
	r.running.Go(r.passOutput)
	if err != nil {
		return r, fmt.Errorf("make the call's streams: %w", err)
	}
	return r, nil
}

// finish follows the end of the command line, and waits until all that it wrote has been passed on.
func (r *relay) finish() {
	close(r.finished)
	stdio.CloseAll(r.theirs[:]...)
	r.running.Wait()
}

// passInput ends with the call, even in a write, since the pipe then has no reader.
func (r *relay) passInput(c *call, pipe int) {
	defer unix.Close(pipe)
	for {
		select {
		case <-r.finished:
			return
		case piece := <-c.input:
			if len(piece) == 0 {
				return
			}
			if len(c.input) == 0 { // the client fetches the next piece while this one is written
				r.replies.add(kindNextInput, nil)
				r.flush()
			}
			if _, err := stdio.File(pipe).Write(piece); err != nil {
				return
			}
			offer(c.spent, piece)
		}
	}
}

var buffers = sync.Pool{New: func() any { return new([bufferSize]byte) }}

// passOutput reads every stream to its end. The last frames are left to go out with the outcome.
func (r *relay) passOutput() {
	buffer := buffers.Get().(*[bufferSize]byte)
	defer buffers.Put(buffer)
	var watched [streamCount]unix.PollFd
	for stream, fd := range r.ours {
		watched[stream] = unix.PollFd{Fd: int32(fd), Events: unix.POLLIN}
	}
	for slices.ContainsFunc(watched[:], func(w unix.PollFd) bool { return w.Fd >= 0 }) {
		ready, err := unix.Poll(watched[:], 0)
		if ready == 0 {
			r.flush()
			_, err = unix.Poll(watched[:], -1)
		}
		for stream := range watched {
			w := &watched[stream]
			if err != nil || w.Revents == 0 {
				continue
			}
			if count, err := unix.Read(int(w.Fd), buffer[:]); count > 0 {
				r.take(stream, buffer[:count])
			} else if !errors.Is(err, unix.EINTR) {
				unix.Close(int(w.Fd))
				w.Fd = -1
			}
		}
	}
	if r.order != nil {
		r.order.finish()
	}
}

func (r *relay) take(stream int, data []byte) {
	switch {
	case stream == streamResult:
		r.result = append(r.result, data...)
	case stream == streamMessages:
		r.forEachLine(stream, data, r.takeMessage)
	case stream == streamOrder:
		r.forEachLine(stream, data, r.order.addTurn)
	case r.order != nil:
		r.order.addOutput(stream, data)
	default:
		r.sendOutput(stream, data)
	}
}

func (r *relay) forEachLine(stream int, data []byte, use func(line []byte)) {
	rest := append(r.unfinished[stream], data...)
	for {
		line, after, isWhole := bytes.Cut(rest, []byte("\n"))
		if !isWhole {
			r.unfinished[stream] = rest
			return
		}
		use(line)
		rest = after
	}
}

func (r *relay) takeMessage(line []byte) {
	if message, found := bytes.CutPrefix(line, []byte("lockrun: ")); found {
		r.lastMessage = string(message)
		r.replies.add(kindMessage, message)
	} else {
		r.takeFailure(line)
	}
}

func (r *relay) sendOutput(stream int, data []byte) {
	if stream == streamStdout {
		r.replies.addOutput(kindStdout, data)
	} else {
		r.replies.addOutput(kindStderr, data)
		r.keepStderr(data)
	}
}
