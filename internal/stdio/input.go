package stdio

import (
	"io"

	"golang.org/x/sys/unix"
)

// fileInput feeds a file on stdin through a pipe.
type fileInput struct {
	read int
	stop chan struct{}
}

func (s *Streams) relayInput() error {
	read, write, err := pipe()
	if err != nil {
		return err
	}
	s.Files[0] = read
	s.input = &fileInput{read: read, stop: make(chan struct{})}
	go s.input.feed(write)
	return nil
}

func (in *fileInput) feed(write int) {
	defer unix.Close(write)
	for {
		if moved, err := unix.Sendfile(write, 0, nil, 1<<16); moved == 0 || err != nil && !File(write).retry(err, unix.POLLOUT) {
			return
		}
		select {
		case <-in.stop:
			return
		default:
		}
	}
}

// close gives back what the command did not read, so that the file's next reader starts there.
func (in *fileInput) close() {
	close(in.stop)
	unread, _ := io.Copy(io.Discard, File(in.read))
	_, _ = unix.Seek(0, -unread, io.SeekCurrent)
	unix.Close(in.read)
}
