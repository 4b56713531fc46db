package stdio

import (
	"errors"
	"io"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// feed copies source to a pipe in the background. It reports the outcome, and then closes the pipe.
func feed(pipe int, source io.Reader, report func(error)) {
	go func() {
		defer unix.Close(pipe)
		_, err := io.Copy(File(pipe), source)
		report(err)
	}()
}

// feedStdin copies stdin to a pipe that does not block, until [Streams.Close]. It reads from a copy of
// the descriptor, since under `lockrun serve` number 0 goes on to be the next call's input.
func (s *Streams) feedStdin(fd int) {
	pipe, stdin := os.NewFile(uintptr(fd), "the command's stdin"), Duplicate(0)
	s.finishers = append(s.finishers, func() { pipe.Close() })
	go func() {
		defer CloseAll(stdin)
		defer pipe.Close()
		_, _ = io.Copy(pipe, File(stdin)) // any error only ends the input
	}()
}

// relayStdinFile gives the command a pipe in place of the file on stdin. Afterwards it seeks back over
// what the command did not read, so that the file's next reader starts there.
func (s *Streams) relayStdinFile() error {
	read, write, err := Pipe()
	if err != nil {
		return err
	}
	s.Files[0] = read
	stdin := &stoppableStdin{}
	feed(write, stdin, func(err error) {
		if !errors.Is(err, unix.EBADF) { // a file that is not open for reading counts as empty
			s.noteError("read the command's stdin", err)
		}
	})
	s.finishers = append(s.finishers, func() {
		defer unix.Close(read)
		stdin.stopped.Store(true)
		unread, _ := io.Copy(io.Discard, File(read))
		_, _ = unix.Seek(0, -unread, io.SeekCurrent)
	})
	return nil
}

type stoppableStdin struct{ stopped atomic.Bool }

func (in *stoppableStdin) Read(buffer []byte) (int, error) {
	if in.stopped.Load() {
		return 0, io.EOF
	}
	return File(0).Read(buffer)
}
