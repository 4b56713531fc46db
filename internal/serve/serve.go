// Package serve is `lockrun serve`, the child through which the client libraries make their calls.
// docs/protocol.md defines what it speaks.
//
// A call is a command line. The server gives it a pipe for each stream, runs it, and turns what comes
// through the pipes into frames. So a verb's code is the same whether a shell or a client calls it.
// Start reading at [Run].
package serve

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"runtime/debug"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sys/stdio"
)

const (
	bufferSize = 128 << 10
	// minProcs is more than the goroutines that a call has in system calls at once. With fewer, a goroutine
	// that is ready waits for the runtime to notice that the others are blocked.
	minProcs = 6
)

// Program is lockrun's command line, as the server needs it.
type Program struct {
	// Prepare comes before each call, wherever that will run.
	Prepare func(args []string)
	// RunsInProcess reports whether a command line leaves nothing behind in its process. Any other gets a new lockrun.
	RunsInProcess func(args []string) bool
	// Main runs such a command line on descriptors 0 to 2, and returns the exit status. order is zero if none is wanted.
	Main func(args []string, messages, order stdio.File) int
}

type server struct {
	program Program
	parent  parent
	replies frameWriter
	// null is /dev/null, which descriptors 0 to 2 are between calls.
	null int
	// child is the lockrun that is running the present call, if any.
	child atomic.Pointer[os.Process]
	// exit ends the process. Only that stops a call in this process without showing it the end of its input.
	exit func(error)
}

// Run answers calls until the client is gone, and then ends the process with the status that report gives for the cause.
// It returns only if it cannot start.
func Run(program Program, report func(stderr stdio.File, err error) int) error {
	if stdio.IsTerminal(0) {
		return errors.New("serve is for client libraries, and does not talk to a terminal; see docs/protocol.md")
	}
	runtime.GOMAXPROCS(max(runtime.GOMAXPROCS(0), minProcs))
	requests, replies, stderr := stdio.Duplicate(0), stdio.Duplicate(1), stdio.Duplicate(2)
	null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
	// A command line can name an inherited descriptor, and the server's are not the caller's.
	if err = cmp.Or(err, unix.CloseRange(3, ^uint(0), unix.CLOSE_RANGE_CLOEXEC), debug.SetCrashOutput(os.Stderr, debug.CrashOptions{})); err != nil {
		return fmt.Errorf("serve: %w", err)
	}
	s := &server{program: program, parent: findParent(), null: null, replies: frameWriter{to: bufio.NewWriterSize(stdio.File(replies), bufferSize)}}
	s.exit = func(err error) {
		if child := s.child.Load(); child != nil {
			_ = child.Kill()
		}
		os.Exit(report(stdio.File(stderr), err))
	}
	s.setStandardStreams(null, null, null)
	stdio.HandleSignals(s.onSignal)
	s.replies.add(kindHello, fmt.Appendf(nil, `{"protocol":%d}`, Version))
	s.flush()

	calls := make(chan *call, 1)
	go func() {
		err := readCalls(bufio.NewReaderSize(stdio.File(requests), bufferSize), calls)
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, unix.ECONNRESET) {
			s.exit(nil)
		}
		s.exit(fmt.Errorf("serve: %w", err))
	}()
	s.answerAll(calls)
	s.exit(nil)
	return nil
}

// answerAll returns once the client has left the server idle for longer than it said it would.
func (s *server) answerAll(calls <-chan *call) {
	var expired <-chan time.Time
	for {
		select {
		case <-expired:
			return
		case c := <-calls:
			s.answer(c)
			if expired = nil; c.Linger > 0 {
				expired = time.After(time.Duration(min(c.Linger, 1e9) * float64(time.Second)))
			}
			_ = unix.Chdir("/") // an idle server must not keep a filesystem busy
			reapKeepers()
		}
	}
}

// flush sends the frames, and ends the server if nobody reads them any more.
func (s *server) flush() {
	if s.replies.flush() != nil {
		s.exit(nil)
	}
}

func (s *server) setStandardStreams(fds ...int) {
	for number, fd := range fds {
		_ = unix.Dup3(fd, number, 0) // both are open
	}
}

// onSignal gets the signals that no command in this process takes. The terminal's reach a child by themselves.
func (s *server) onSignal(number unix.Signal) {
	if number != unix.SIGTERM && number != unix.SIGHUP {
		return
	}
	if child := s.child.Load(); child != nil {
		_ = child.Signal(number)
	} else {
		s.exit(nil)
	}
}

// reapKeepers collects those that have exited. A file verb starts one for a box that is stopped.
func reapKeepers() {
	for pid := 1; pid > 0; {
		pid, _ = unix.Wait4(-1, nil, unix.WNOHANG, nil)
	}
}
