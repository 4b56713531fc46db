package stdio

import (
	"errors"
	"io"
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
