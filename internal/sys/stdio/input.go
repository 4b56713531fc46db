package stdio

import (
	"io"

	"golang.org/x/sys/unix"
)

// fileInput feeds a file on stdin through a pipe.
type fileInput struct {
	read int
	stop chan struct{}
	// err is set by the time that done is closed.
	err  error
	done chan struct{}
}

func (s *Streams) relayInput() error {
	read, write, err := pipe()
	if err != nil {
		return err
	}
	s.Files[0] = read
	s.input = &fileInput{read: read, stop: make(chan struct{}), done: make(chan struct{})}
	go s.input.feed(write)
	return nil
}

func (in *fileInput) feed(write int) {
	defer close(in.done)
	defer unix.Close(write)
	_, in.err = io.Copy(File(write), in)
}

// Read reads the file until the command is gone.
func (in *fileInput) Read(buffer []byte) (int, error) {
	select {
	case <-in.stop:
		return 0, io.EOF
	default:
		return File(0).Read(buffer)
	}
}

// close gives back what the command did not read, so that the file's next reader starts there.
func (in *fileInput) close() {
	close(in.stop)
	unread, _ := io.Copy(io.Discard, File(in.read))
	<-in.done
	_, _ = unix.Seek(0, -unread, io.SeekCurrent)
	unix.Close(in.read)
}
