package stdio

import (
	"errors"
	"io"

	"golang.org/x/sys/unix"
)

// File is a descriptor whose reads and writes always block. It leaves O_NONBLOCK as it is, since other
// processes share that flag. Unlike os.Stdout, it reports a broken pipe instead of ending the program.
type File int

func (f File) Read(buffer []byte) (int, error) {
	for {
		count, err := unix.Read(int(f), buffer)
		switch {
		case f.retry(err, unix.POLLIN):
		case err != nil:
			return 0, err
		case count == 0:
			return 0, io.EOF
		default:
			return count, nil
		}
	}
}

// ReadAt leaves the descriptor's offset alone.
func (f File) ReadAt(buffer []byte, offset int64) (total int, err error) {
	for total < len(buffer) {
		count, err := unix.Pread(int(f), buffer[total:], offset+int64(total))
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return total, err
		case count == 0:
			return total, io.EOF
		default:
			total += count
		}
	}
	return total, nil
}

func (f File) Write(data []byte) (written int, err error) {
	for written < len(data) {
		count, err := unix.Write(int(f), data[written:])
		if err == nil {
			written += count
		} else if !f.retry(err, unix.POLLOUT) {
			return written, err
		}
	}
	return written, nil
}

func (f File) retry(err error, event int16) bool {
	if errors.Is(err, unix.EAGAIN) {
		f.Poll(event, -1)
		return true
	}
	return errors.Is(err, unix.EINTR)
}

// Poll waits for an event, for ever if milliseconds is -1, and returns the events that came.
func (f File) Poll(event int16, milliseconds int) int16 {
	fds := []unix.PollFd{{Fd: int32(f), Events: event}}
	_, _ = unix.Poll(fds, milliseconds)
	return fds[0].Revents
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(data []byte) (int, error) { return f(data) }
