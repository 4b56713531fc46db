package keeper

import (
	"io"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sys/stdio"
)

// maxPendingEOFs is how many times the input of a job's terminal can be ended before the job reads.
const maxPendingEOFs = 16

// jobInput is the pipe to which callers write a job's input. The job table's mutex guards it.
type jobInput struct {
	// fd is the write end of a pipe, or -1 once that is closed.
	fd int
	// A job with a terminal gets a new pipe after each end of input. keyboard types their contents in turn, with a Ctrl-D after each.
	keyboard *stdio.Keyboard
	pipes    chan int
}

// terminalInput returns the input of a job that has this pty.
func terminalInput(master int) (jobInput, error) {
	keyboard, err := stdio.NewKeyboard(master)
	if err != nil {
		return jobInput{fd: -1}, err
	}
	in := jobInput{fd: -1, keyboard: keyboard, pipes: make(chan int, maxPendingEOFs)}
	go typePipes(keyboard, in.pipes)
	return in, in.end()
}

func typePipes(keyboard *stdio.Keyboard, pipes <-chan int) {
	defer keyboard.Close()
	for fd, open := <-pipes; open; {
		_, err := io.Copy(keyboard, stdio.File(fd))
		unix.Close(fd)
		if fd, open = <-pipes; open && err == nil {
			// What is sent next, such as a Ctrl-C, must not wait for a job that does not read.
			_ = keyboard.SendEOF(func() bool { return stdio.File(fd).Poll(unix.POLLIN, 0) != 0 }) // it fails once the job has ended
		}
	}
}

// end ends the input. A terminal's input can go on afterwards, as it does after a Ctrl-D.
func (in *jobInput) end() error {
	next := -1
	if in.keyboard != nil {
		if len(in.pipes) == cap(in.pipes) {
			return nil
		}
		read, write, err := stdio.Pipe()
		if err != nil {
			return err
		}
		in.pipes <- read
		next = write
	}
	stdio.CloseAll(in.fd)
	in.fd = next
	return nil
}

func (in *jobInput) close() {
	stdio.CloseAll(in.fd)
	if in.keyboard != nil {
		in.keyboard.Cancel()
		close(in.pipes)
	}
}
