package stdio

import (
	"errors"
	"io"

	"golang.org/x/sys/unix"
)

// lastOutputLimit is the most that a pipe can hold, and so that an ended command can have left in one.
const lastOutputLimit = 1 << 20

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
	buffer, watched := make([]byte, 64<<10), make([]unix.PollFd, len(streams)+1)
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
		for total := 0; s.FD >= 0 && total < lastOutputLimit; {
			count := s.copy(buffer)
			if total += count; count == 0 {
				break
			}
		}
	}
}

// copy takes what is there.
func (s *Stream) copy(buffer []byte) int {
	count, err := unix.Read(s.FD, buffer)
	if errors.Is(err, unix.EAGAIN) {
		return 0
	}
	if count > 0 {
		if _, s.Err = s.Out.Write(buffer[:count]); s.Err == nil {
			return count
		}
	}
	s.Close() // if its reader is gone, this tells the command
	return 0
}

// Close ends the stream. It may be called again.
func (s *Stream) Close() {
	if s.FD >= 0 {
		unix.Close(s.FD)
		s.FD = -1
	}
}

// Raise makes an eventfd readable.
func Raise(event int) { _, _ = unix.Write(event, []byte{1, 0, 0, 0, 0, 0, 0, 1}) }
