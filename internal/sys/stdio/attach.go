package stdio

import (
	"io"

	"golang.org/x/sys/unix"
)

// Attachment describes the streams of a command that another process has started.
type Attachment struct {
	// FDs are the ends to relay, which must not block: the input pipe if there is one, then stdout, then
	// stderr unless the two are merged. With Pty there is only the pty's master.
	FDs []int
	Pty bool
	// Input passes lockrun's stdin on. A terminal on stdin is always passed on to a pty.
	Input bool
	// MaxOutput is as in [Options].
	MaxOutput int64
	// OnWriteError, if set, is called when output cannot be passed on. It is for a pty, and for pipes that another
	// process also holds open, since closing those does not tell the command that its reader is gone.
	OnWriteError func()
}

// Attach takes over the descriptors and starts to relay input. [Streams.RelayUntil] relays the output.
func (s *Streams) Attach(a Attachment) error {
	fds := a.FDs
	if a.Input && !a.Pty {
		s.feedStdin(fds[0])
		fds = fds[1:]
	}
	s.hasPty, s.outputs.limit, s.outputs.merged = a.Pty, a.MaxOutput, a.Pty || OutputsAreMerged()
	for i, fd := range fds {
		s.outputs.add(i+1, fd).onError = a.OnWriteError
	}
	switch {
	case a.Pty && IsTerminal(0):
		s.Terminal = NewTerminal([]int{0}, IsTerminal(1))
		s.Terminal.setMaster(Duplicate(fds[0])) // keys may still be written after the output has been closed
		pty := s.outputs.list[0]
		if pty.hungUp = s.Terminal.hungUp; IsTerminal(1) {
			pty.To = ignoringErrors(pty.To)
		}
		s.Terminal.Start()
	case a.Pty:
		return typeInto(s.outputs.list[0], a.Input)
	}
	return nil
}

// typeInto starts to type stdin, which is not a terminal, into a pty. Without input it types only the end.
func typeInto(pty *Output, input bool) error {
	keyboard, err := NewKeyboard(pty.FD)
	if err != nil {
		return err
	}
	pty.To = keyboard.watchOutput(pty.To)
	go func() {
		if input {
			_, _ = io.Copy(keyboard, File(0))
		}
		keyboard.repeatEOF()
	}()
	return nil
}

// WatchOrder makes the relay keep the order of the writes to a command's stdout and stderr pipes, given
// by their read ends. It must be called before the command writes, by the goroutine that relays and closes the streams.
func (s *Streams) WatchOrder(pipes []int) (err error) {
	s.order, err = watchOrderHere(pipes)
	return err
}

// RelayUntil copies output until ended returns true, which is called whenever control is readable. It returns
// the descriptors that processes left behind by the command still hold open. They are valid until Close.
func (s *Streams) RelayUntil(control int, ended func() bool) (stillOpen []int) {
	pump(s.outputs.list, s.order, control, ended)
	return OpenFDs(s.outputs.list)
}

// OutputsAreMerged reports whether lockrun's stdout and stderr lead to the same place, as after 2>&1.
func OutputsAreMerged() bool {
	var stdout, stderr unix.Stat_t
	return unix.Fstat(1, &stdout) == nil && unix.Fstat(2, &stderr) == nil && sameFile(stdout, stderr)
}
