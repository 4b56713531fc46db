package stdio

import (
	"errors"
	"io"

	"golang.org/x/sys/unix"
)

const (
	copySize = 64 << 10
	// lastOutputLimit is the most that a pipe can hold, and so that an ended command can have left in one.
	lastOutputLimit = 1 << 20
)

// Stream is one output of a command.
type Stream struct {
	// FD does not block. It is -1 once the stream has ended or Out has failed.
	FD  int
	Out io.Writer
	// Err is the failure of Out.
	Err error
}

// Pump copies the streams until ended, which is called whenever control is readable, returns true. It
// then copies what they hold, and waits for no process that the command left with a stream open.
func Pump(streams []*Stream, control int, ended func() bool) {
	buffer, watched := make([]byte, copySize), make([]unix.PollFd, len(streams)+1)
	for {
		watched[0] = unix.PollFd{Fd: int32(control), Events: unix.POLLIN}
		for i, s := range streams {
			watched[i+1] = unix.PollFd{Fd: int32(s.FD), Events: unix.POLLIN}
		}
		if _, err := unix.Poll(watched, -1); err != nil {
			continue
		}
		for i, s := range streams {
			if watched[i+1].Revents != 0 {
				s.copy(buffer)
			}
		}
		if watched[0].Revents != 0 && ended() {
			break
		}
	}
	for _, s := range streams {
		s.copyRest(buffer)
	}
}

// copyRest takes what an ended command can have left.
func (s *Stream) copyRest(buffer []byte) {
	for total := 0; s.FD >= 0 && total < lastOutputLimit; {
		count := s.copy(buffer)
		if total += count; count == 0 {
			break
		}
	}
}

// copy takes what is there.
func (s *Stream) copy(buffer []byte) int {
	count, err := unix.Read(s.FD, buffer)
	if count > 0 {
		s.write(buffer[:count])
	} else if !errors.Is(err, unix.EAGAIN) {
		s.Close()
	}
	return max(count, 0)
}

func (s *Stream) write(data []byte) {
	if s.Err != nil || len(data) == 0 {
		return
	}
	if _, s.Err = s.Out.Write(data); s.Err != nil {
		s.Close() // if its reader is gone, this tells the command
	}
}

// Close ends the stream. It may be called again.
func (s *Stream) Close() {
	if s.FD >= 0 {
		unix.Close(s.FD)
		s.FD = -1
	}
}

// pumpInBackground copies the streams, in order if that is not nil, until the function that it returns
// is called. That waits for what they still hold. It closes the streams and the order, even if it fails.
func pumpInBackground(streams []*Stream, order *Order) (stop func(), err error) {
	release := func() {
		order.Close()
		for _, s := range streams {
			s.Close()
		}
	}
	event, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		release()
		return nil, err
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer release()
		order.Pump(streams, event, func() bool { return true })
	}()
	return func() {
		Raise(event)
		<-done
		unix.Close(event)
	}, nil
}

// Raise makes an eventfd readable.
func Raise(event int) { _, _ = unix.Write(event, []byte{1, 0, 0, 0, 0, 0, 0, 1}) }
