package box

import (
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sys/stdio"
)

// stillOpen returns the descriptors of the streams that have not ended.
func stillOpen(streams []*stdio.Stream) (fds []int) {
	for _, s := range streams {
		if s.FD >= 0 {
			fds = append(fds, s.FD)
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
