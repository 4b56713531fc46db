package lockrun

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"sync"
	"time"
)

// This file speaks the protocol of `lockrun serve`, which is in docs/protocol.md.

const (
	protocolVersion = 1
	headerSize      = 5
	maxBody         = 1 << 20
	inputPieceSize  = 64 << 10
	// readPatience is how long a call that has ended waits for a Read of its input, since the caller may use the reader next.
	readPatience = 50 * time.Millisecond
)

// The kinds of frame.
const (
	frameArgument  = 'a'
	frameVariable  = 'e'
	frameDirectory = 'd'
	frameCall      = 'c'
	frameInput     = 'i'

	frameHello     = 'h'
	frameStdout    = '1'
	frameStderr    = '2'
	frameMessage   = 'm'
	frameNextInput = 'n'
	frameOutcome   = 'x'
)

func appendFrame[Body string | []byte](frames []byte, kind byte, body Body) []byte {
	return append(binary.BigEndian.AppendUint32(append(frames, kind), uint32(len(body))), body...)
}

// encodeCall returns the frames that start a call.
func encodeCall(c call, environ []string, dir string) (frames []byte, err error) {
	for _, arg := range c.args() {
		if len(arg) > maxBody {
			return nil, failure(fmt.Sprintf("an argument has %d bytes, and the limit is %d", len(arg), maxBody))
		}
		frames = appendFrame(frames, frameArgument, arg)
	}
	for _, variable := range environ {
		frames = appendFrame(frames, frameVariable, variable)
	}
	if dir != "" {
		frames = appendFrame(frames, frameDirectory, dir)
	}
	ordered := c.wantsResult && c.stdout == nil && c.stderr == nil // it holds output back
	settings := fmt.Sprintf(`{"input":%t,"result":%t,"ordered":%t}`, c.stdin != nil, c.wantsResult, ordered)
	return appendFrame(frames, frameCall, settings), nil
}

// readFrame returns the next frame. Its body is valid until the one after it is read.
func (s *server) readFrame() (kind byte, body []byte, err error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(s.frames, header[:]); err != nil {
		return 0, nil, s.failure()
	}
	size := int(binary.BigEndian.Uint32(header[1:]))
	if size > maxBody && header[0] != frameOutcome {
		return 0, nil, failure(s.key.program + " does not speak the protocol of lockrun serve")
	}
	if size > cap(s.body) {
		s.body = make([]byte, size)
	}
	if _, err := io.ReadFull(s.frames, s.body[:size]); err != nil {
		return 0, nil, s.failure()
	}
	return header[0], s.body[:size], nil
}

// receive reads the answer to the call that has been sent, and sends its input meanwhile. An error in reading the input goes to abort.
func (s *server) receive(c call, a *answer, abort context.CancelCauseFunc) error {
	var input *inputSender
	if c.stdin != nil {
		input = startInput(c.stdin, s.stdin, abort)
		defer input.stop()
	}
	for {
		kind, body, err := s.readFrame()
		if err != nil {
			return err
		}
		switch kind {
		case frameHello:
			err = checkHello(body)
		case frameStdout:
			err = a.take(body, false, c.stdout)
		case frameStderr:
			err = a.take(body, true, c.stderr)
		case frameMessage:
			a.messages = append(a.messages, string(body))
		case frameNextInput:
			input.allowPiece()
		case frameOutcome:
			a.outcome, err = decode[*outcome](body)
			return err
		}
		if err != nil {
			s.kill() // a piece of input may be waiting for it
			return err
		}
	}
}

func checkHello(body []byte) error {
	var hello struct{ Protocol int }
	if json.Unmarshal(body, &hello) != nil || hello.Protocol != protocolVersion {
		return fmt.Errorf("%w: it speaks protocol %d, and this client speaks %d", ErrUnavailable, hello.Protocol, protocolVersion)
	}
	return nil
}

// inputSender copies a call's input to the server, one piece each time that the server asks.
type inputSender struct {
	allowed chan struct{}
	done    chan struct{}

	// mutex keeps a piece from being sent once the call has ended, when the server may belong to another.
	mutex   sync.Mutex
	stopped bool
}

func startInput(from io.Reader, to io.Writer, abort context.CancelCauseFunc) *inputSender {
	sender := &inputSender{allowed: make(chan struct{}, 1), done: make(chan struct{})}
	sender.allowPiece()
	go func() {
		defer close(sender.done)
		if err := sender.copy(from, to); err != nil {
			abort(fmt.Errorf("read the input: %w", err)) // to end the input instead would pass a part off as the whole
		}
	}()
	return sender
}

func (s *inputSender) allowPiece() {
	select {
	case s.allowed <- struct{}{}:
	default: // the input has ended
	}
}

func (s *inputSender) copy(from io.Reader, to io.Writer) error {
	data := make([]byte, inputPieceSize)
	var frames []byte
	for range s.allowed {
		size, err := 0, error(nil)
		for size == 0 && err == nil {
			size, err = from.Read(data)
		}
		isLast := err == io.EOF //nolint:errorlint // an error that wraps it is a failure
		if err != nil && !isLast {
			return err
		}
		if frames = frames[:0]; size > 0 {
			frames = appendFrame(frames, frameInput, data[:size])
		}
		if isLast {
			frames = appendFrame(frames, frameInput, "")
		}
		if !s.send(frames, to) || isLast {
			break
		}
	}
	return nil
}

// send reports whether the call goes on. If the server has gone, the reader of its frames says why.
func (s *inputSender) send(frames []byte, to io.Writer) bool {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.stopped {
		return false
	}
	_, err := to.Write(frames)
	return err == nil
}

func (s *inputSender) stop() {
	s.mutex.Lock()
	s.stopped = true
	s.mutex.Unlock()
	close(s.allowed)
	select {
	case <-s.done:
	case <-time.After(readPatience):
	}
}
