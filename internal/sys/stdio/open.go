package stdio

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
)

// Options tells [Open] what it needs to know to choose a command's descriptors.
type Options struct {
	// MaxOutput caps each output stream, or the two together if they lead to one place. Zero means no cap.
	MaxOutput int64
	// OtherUser is set if the command runs as another user of the host. It then cannot reopen the caller's
	// files as /dev/stdin or /dev/stdout.
	OtherUser bool
	// CanTruncate is set if nothing stops the command from truncating a file that it is given to read.
	CanTruncate bool
	Events      event.Sink
}

// Open prepares the streams of a command that this process is about to start. The command gets lockrun's own
// descriptor where that is safe. It gets a pipe or a pty if the stream must be capped, is a terminal, or is
// another user's file. The caller must call [Streams.Close] once the command is gone.
func Open(options Options) (*Streams, error) {
	s := New(options.Events)
	s.Files, s.outputs.limit = [3]int{0, 1, 2}, options.MaxOutput
	var stats [3]unix.Stat_t
	for fd := range stats {
		if err := unix.Fstat(fd, &stats[fd]); err != nil {
			return nil, fmt.Errorf("%s: %w", streamNames[fd], err)
		}
		if stats[fd].Mode&unix.S_IFMT == unix.S_IFDIR {
			return nil, fmt.Errorf("%s is a directory", streamNames[fd])
		}
	}
	inOrder := WantsOrder() && !sameFile(stats[1], stats[2]) && !IsTerminal(1) && !IsTerminal(2)
	var onTerminal []int
	canGoRaw := stats[1].Mode&unix.S_IFMT != unix.S_IFIFO && stats[1].Mode&unix.S_IFMT != unix.S_IFSOCK
	for fd, stat := range stats {
		var err error
		isTerminal := stat.Mode&unix.S_IFMT == unix.S_IFCHR && IsTerminal(fd)
		isForeignFile := options.OtherUser && stat.Mode&unix.S_IFMT == unix.S_IFREG
		switch {
		case isTerminal && (fd == 0 || options.MaxOutput == 0) && (len(onTerminal) == 0 || sameFile(stat, stats[onTerminal[0]])):
			onTerminal = append(onTerminal, fd)
		case fd == 0:
			if isForeignFile && stat.Mode&unix.S_IROTH == 0 || options.CanTruncate && isWritableFile(stat, options.OtherUser) {
				err = s.relayStdinFile()
			}
		case inOrder:
			if fd == 1 {
				err = s.relayOutputsInOrder()
			}
		case fd == 2 && s.Files[1] != 1 && sameFile(stat, stats[1]):
			s.Files[2], s.outputs.merged = s.Files[1], true // one pipe keeps the two in order
		case isTerminal || isForeignFile || options.MaxOutput > 0:
			canGoRaw = canGoRaw && !isTerminal
			err = s.relayOutput(fd)
		}
		if err != nil {
			s.Close()
			return nil, fmt.Errorf("%s: %w", streamNames[fd], err)
		}
	}
	if len(onTerminal) > 0 {
		s.Terminal, s.hasPty = NewTerminal(onTerminal, canGoRaw), true
	}
	return s, nil
}

func isWritableFile(stat unix.Stat_t, byOtherUser bool) bool {
	if stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return false
	}
	return stat.Mode&unix.S_IWOTH != 0 || !byOtherUser && (int(stat.Uid) == unix.Geteuid() || stat.Mode&unix.S_IWGRP != 0)
}

// pipeOutput gives the command a pipe as its stdout (1) or stderr (2), and returns the end to read.
func (s *Streams) pipeOutput(number int) (*Output, error) {
	read, write, err := s.outputPipe()
	if err != nil {
		return nil, err
	}
	s.Files[number] = write
	return s.outputs.add(number, read), nil
}

// relayOutput gives one stream a goroutine of its own, so that a slow reader of it does not hold up the other.
func (s *Streams) relayOutput(number int) error {
	out, err := s.pipeOutput(number)
	if err != nil {
		return err
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		out.copyToEnd()
	}()
	s.finishers = append(s.finishers, func() { <-done })
	return nil
}

// relayOutputsInOrder relays stdout and stderr for a caller that [WantsOrder].
func (s *Streams) relayOutputsInOrder() (err error) {
	for number := 1; number <= 2; number++ {
		if _, err := s.pipeOutput(number); err != nil {
			return err
		}
	}
	if s.order, err = WatchOrder(OpenFDs(s.outputs.list)); err != nil {
		return err
	}
	stop, err := PumpInBackground(s.outputs.list, s.order)
	s.finishers = append(s.finishers, stop)
	return err
}
