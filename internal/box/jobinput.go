package box

import (
	"io"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sys/stdio"
)

// maxWaitingEnds is how many times the input of a job's terminal can be ended before the job reads.
const maxWaitingEnds = 16

// jobInput is where callers write for a job. The job table's mutex guards it.
type jobInput struct {
	// fd is the write end of a pipe, or -1 once that is closed.
	fd int
	// For a terminal, keyboard types what comes down each of pipes in turn, with an end of input after each.
	keyboard *stdio.Keyboard
	pipes    chan int
}

// terminalInput returns the input of a job that has this pty.
func terminalInput(master int) (jobInput, error) {
	keyboard, err := stdio.NewKeyboard(master)
	if err != nil {
		return jobInput{fd: -1}, err
	}
	in := jobInput{fd: -1, keyboard: keyboard, pipes: make(chan int, maxWaitingEnds)}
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
			_ = keyboard.End(func() bool { return stdio.File(fd).Poll(unix.POLLIN, 0) != 0 }) // it fails once the job has ended
		}
	}
}

// end ends the input. A terminal's can go on afterwards, as it does after a Ctrl-D.
func (in *jobInput) end() error {
	next := -1
	if in.keyboard != nil {
		var ends [2]int
		if len(in.pipes) == cap(in.pipes) {
			return nil
		} else if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
			return err
		}
		in.pipes <- ends[0]
		next = ends[1]
	}
	closeAll(in.fd)
	in.fd = next
	return nil
}

func (in *jobInput) close() {
	closeAll(in.fd)
	if in.keyboard != nil {
		in.keyboard.Unplug()
		close(in.pipes)
	}
}
