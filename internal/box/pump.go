package box

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// lastOutputLimit is the most that a pipe can hold, and so that an ended command can have left in one.
const lastOutputLimit = 1 << 20

// stream is one output of a command. Its descriptor is -1 once it has ended or its reader has failed.
type stream struct {
	fd  int
	out io.Writer
	err error
}

// pump copies the streams until ended, which is called whenever control is readable, returns true. It
// then copies what they hold, and waits for no process that the command left with a stream open.
func pump(streams []*stream, control int, ended func() bool) {
	buffer, watched := make([]byte, 64<<10), make([]unix.PollFd, len(streams)+1)
	for {
		watched[0] = unix.PollFd{Fd: int32(control), Events: unix.POLLIN}
		for i, s := range streams {
			watched[i+1] = unix.PollFd{Fd: int32(s.fd), Events: unix.POLLIN}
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
		for total := 0; s.fd >= 0 && total < lastOutputLimit; {
			count := s.copy(buffer)
			if total += count; count == 0 {
				break
			}
		}
	}
}

// copy takes what is there. The descriptor does not block.
func (s *stream) copy(buffer []byte) int {
	count, err := unix.Read(s.fd, buffer)
	if errors.Is(err, unix.EAGAIN) {
		return 0
	}
	if count > 0 {
		if _, s.err = s.out.Write(buffer[:count]); s.err == nil {
			return count
		}
	}
	unix.Close(s.fd) // if its reader is gone, this tells the command
	s.fd = -1
	return 0
}

// stillOpen returns the descriptors of the streams that have not ended.
func stillOpen(streams []*stream) (fds []int) {
	for _, s := range streams {
		if s.fd >= 0 {
			fds = append(fds, s.fd)
		}
	}
	return fds
}

// discard reads each stream to its end, so that a process in the background never blocks on it or dies of SIGPIPE.
func discard(fds ...int) {
	for _, fd := range fds {
		file := os.NewFile(uintptr(fd), "output")
		go func() {
			defer file.Close()
			_, _ = io.Copy(io.Discard, file)
		}()
	}
}

// pipes are a command's stdio: theirs are its ends, and ours the others, which do not block. -1 is none.
type pipes struct{ theirs, ours []int }

// openPipes makes an input if asked, and so many outputs.
func openPipes(input bool, outputs int) (p pipes, err error) {
	for number := range 1 + outputs {
		ends := [2]int{-1, -1}
		if number > 0 || input {
			if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
				closeAll(append(p.theirs, p.ours...)...)
				return pipes{}, err
			}
		}
		ours, theirs := ends[0], ends[1]
		if number == 0 {
			ours, theirs = theirs, ours
		}
		if ours >= 0 {
			_, _ = unix.FcntlInt(uintptr(ours), unix.F_SETFL, unix.O_NONBLOCK)
		}
		p.ours, p.theirs = append(p.ours, ours), append(p.theirs, theirs)
	}
	return p, nil
}
