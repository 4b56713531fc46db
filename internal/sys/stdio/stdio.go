// Package stdio connects a sandbox to lockrun's own stdin, stdout and stderr. A stream is passed as it
// is where that is safe, and relayed where it must be capped, is a terminal, or belongs to another user.
package stdio

import (
	"errors"
	"fmt"
	"io"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
)

// Options says what the streams must hold to.
type Options struct {
	// MaxOutput caps each output stream, or the two together if they lead to one place; zero is no cap.
	MaxOutput int64
	// OtherUser: the command runs as another user on the host, so it could not reopen the caller's
	// files as /dev/stdin or /dev/stdout.
	OtherUser bool
	// CanTruncate: nothing stops the command from truncating a file that it is given to read.
	CanTruncate bool
}

// Streams is a command's stdio.
type Streams struct {
	// Files are the descriptors to give the command.
	Files [3]int
	// Terminal is set if some of them are to be replaced by a pty.
	Terminal *Terminal

	// childEnds are the command's ends of the pipes.
	childEnds []int
	relays    sync.WaitGroup
	outputs   [3]output
	input     *fileInput
	// finishInOrder is set if one relay has both outputs.
	finishInOrder func()
	named         *Named
	namedErr      error
}

type output struct {
	dropped int64
	err     error
}

var names = [3]string{"stdin", "stdout", "stderr"}

// Open prepares the streams. The caller must call [Streams.Close] once the command is gone.
func Open(options Options) (*Streams, error) {
	s := &Streams{Files: [3]int{0, 1, 2}}
	var stats [3]unix.Stat_t
	for fd := range stats {
		if err := unix.Fstat(fd, &stats[fd]); err != nil {
			return nil, fmt.Errorf("%s: %w", names[fd], err)
		}
		if stats[fd].Mode&unix.S_IFMT == unix.S_IFDIR {
			return nil, fmt.Errorf("%s is a directory", names[fd])
		}
	}
	inOrder := WantsOrder() && !sameFile(stats[1], stats[2]) && !IsTerminal(1) && !IsTerminal(2)
	var onTerminal []int
	canGoRaw := stats[1].Mode&unix.S_IFMT != unix.S_IFIFO && stats[1].Mode&unix.S_IFMT != unix.S_IFSOCK
	for fd, stat := range stats {
		var err error
		tty := stat.Mode&unix.S_IFMT == unix.S_IFCHR && IsTerminal(fd)
		foreign := options.OtherUser && stat.Mode&unix.S_IFMT == unix.S_IFREG
		switch {
		case tty && (fd == 0 || options.MaxOutput == 0) && (len(onTerminal) == 0 || sameFile(stat, stats[onTerminal[0]])):
			onTerminal = append(onTerminal, fd)
		case fd == 0:
			if foreign && stat.Mode&unix.S_IROTH == 0 || options.CanTruncate && isWritableFile(stat, options.OtherUser) {
				err = s.relayInput()
			}
		case inOrder:
			if fd == 1 {
				err = s.relayInOrder(options.MaxOutput)
			}
		case fd == 2 && s.Files[1] != 1 && sameFile(stat, stats[1]):
			s.Files[2] = s.Files[1] // one pipe keeps the two in order
		case tty || foreign || options.MaxOutput > 0:
			canGoRaw = canGoRaw && !tty
			err = s.relayOutput(fd, options.MaxOutput)
		}
		if err != nil {
			s.Close()
			return nil, fmt.Errorf("%s: %w", names[fd], err)
		}
	}
	if len(onTerminal) > 0 {
		s.Terminal = NewTerminal(onTerminal, canGoRaw)
	}
	return s, nil
}

func isWritableFile(stat unix.Stat_t, byOtherUser bool) bool {
	if stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return false
	}
	return stat.Mode&unix.S_IWOTH != 0 || !byOtherUser && (int(stat.Uid) == unix.Geteuid() || stat.Mode&unix.S_IWGRP != 0)
}

// OutputsAreOne reports whether stdout and stderr lead to the same place, as after 2>&1.
func OutputsAreOne() bool {
	var out, errs unix.Stat_t
	return unix.Fstat(1, &out) == nil && unix.Fstat(2, &errs) == nil && sameFile(out, errs)
}

func sameFile(a, b unix.Stat_t) bool { return a.Dev == b.Dev && a.Ino == b.Ino }

func pipe() (read, write int, err error) {
	var ends [2]int
	err = unix.Pipe2(ends[:], unix.O_CLOEXEC)
	return ends[0], ends[1], err
}

func (s *Streams) relayOutput(fd int, limit int64) error {
	read, write, err := pipe()
	if err != nil {
		return err
	}
	s.Files[fd], s.childEnds = write, append(s.childEnds, write)
	s.relays.Go(func() {
		// If the reader goes away, closing the pipe tells the command, as it would have been told directly.
		defer unix.Close(read)
		out := &s.outputs[fd]
		if limit == 0 {
			_, out.err = io.Copy(outputTo(fd), File(read))
			return
		}
		capped := NewCapped(outputTo(fd), limit)
		if _, out.err = io.Copy(capped, File(read)); out.err == nil {
			out.dropped, out.err = capped.Finish()
		}
	})
	return nil
}

// AddNamed is [OpenNamed] for descriptors that are closed with the streams. It returns [Named.Pipes].
func (s *Streams) AddNamed(args []string, say event.Sink) (pipes map[int]int, err error) {
	if s.named, err = OpenNamed(args, say); err != nil {
		return nil, err
	}
	return s.named.Pipes, nil
}

// Relays reports whether any output passes through lockrun.
func (s *Streams) Relays() bool {
	return len(s.childEnds) > 0 || s.Terminal != nil || s.named != nil && s.named.Relays()
}

// Close waits until all output is written, and puts the terminal back as it was.
func (s *Streams) Close() {
	for _, fd := range s.childEnds {
		unix.Close(fd)
	}
	s.childEnds = nil
	if s.input != nil {
		s.input.close()
	}
	if s.finishInOrder != nil {
		s.finishInOrder()
	}
	if s.named != nil {
		s.namedErr = s.named.Close()
	}
	s.relays.Wait()
	if s.Terminal != nil {
		s.Terminal.Close()
	}
}

// Dropped returns, after Close, how many bytes of stdout and of stderr the cap left out.
func (s *Streams) Dropped() (stdout, stderr int64) { return s.outputs[1].dropped, s.outputs[2].dropped }

// AreMerged reports whether stdout and stderr pass through one pipe.
func (s *Streams) AreMerged() bool { return s.Files[1] == s.Files[2] }

// Err returns, after Close, a failure of a relay, which the command could not see.
func (s *Streams) Err() error {
	if s.input != nil && s.input.err != nil && !errors.Is(s.input.err, unix.EBADF) { // it was not open for reading
		return fmt.Errorf("read the command's stdin: %w", s.input.err)
	}
	for fd, out := range s.outputs {
		if out.err != nil && !errors.Is(out.err, unix.EPIPE) {
			return fmt.Errorf("write the command's %s: %w", names[fd], out.err)
		}
	}
	return s.namedErr
}
