// Package stdio connects a sandboxed command to lockrun's own stdin, stdout, stderr, terminal and signals.
//
// Start reading at [Streams]. A single run gets one from [Open], which chooses the command's descriptors.
// In a box the keeper has made those, so the caller uses [New] and then [Streams.Attach]. From there on
// the two share everything: the output cap, the order of output, named descriptors and job control.
package stdio

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
)

var streamNames = [3]string{"stdin", "stdout", "stderr"}

// Streams relays one command's input and output.
type Streams struct {
	// Files are the descriptors to give the command. Only [Open] sets them.
	Files [3]int
	// Terminal is set if the command's pty is relayed to the caller's terminal.
	Terminal *Terminal

	events  event.Sink
	outputs outputSet
	hasPty  bool
	// order is set once [Streams.WatchOrder] has been called.
	order *Order
	// commandEnds are the command's ends of the pipes that were made here.
	commandEnds []int
	// finishers each wait for one relay that runs in the background.
	finishers []func()

	errMutex sync.Mutex
	err      error
}

// New returns streams that relay nothing yet. The caller must call [Streams.Close] once the command is gone.
func New(events event.Sink) *Streams { return &Streams{events: events} }

// Relays reports whether any data passes through this process, which must then outlive the command.
func (s *Streams) Relays() bool { return len(s.commandEnds) > 0 || s.Terminal != nil }

// Close waits until all output is written, and restores the terminal.
func (s *Streams) Close() {
	CloseAll(s.commandEnds...)
	for _, finish := range s.finishers {
		finish()
	}
	s.order.Close()
	s.outputs.finish()
	for _, out := range s.outputs.list {
		s.noteError("write the command's "+streamNames[out.number], out.Err)
	}
	if s.Terminal != nil {
		s.Terminal.Close()
	}
}

// CloseUnlessInterrupted is [Streams.Close], but gives up a second after a signal that asks lockrun to end.
// Otherwise a reader that never takes the last output would make lockrun ignore such signals.
func (s *Streams) CloseUnlessInterrupted(signals <-chan os.Signal) error {
	if !s.Relays() {
		s.Close()
		return nil
	}
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		s.Close()
	}()
	var giveUp <-chan time.Time
	for {
		select {
		case <-closed:
			return nil
		case <-giveUp:
			return errors.New("interrupted while the command's output was waiting to be read")
		case signal := <-signals:
			if signal == unix.SIGINT || signal == unix.SIGTERM || signal == unix.SIGHUP || signal == unix.SIGQUIT {
				signals, giveUp = nil, time.After(time.Second)
			}
		}
	}
}

// ReportTruncation reports, after Close, whether the cap cut any output, and tells the user if so.
func (s *Streams) ReportTruncation() bool {
	cut := s.outputs.truncation
	if cut.Stdout+cut.Stderr == 0 {
		return false
	}
	s.events.Emit(cut)
	return true
}

// Err returns, after Close, the first failure of a relay. The command itself could not see it.
func (s *Streams) Err() error {
	s.errMutex.Lock()
	defer s.errMutex.Unlock()
	return s.err
}

// noteError ignores a broken pipe, which only means that the reader wanted no more.
func (s *Streams) noteError(operation string, err error) {
	s.errMutex.Lock()
	defer s.errMutex.Unlock()
	if s.err == nil && err != nil && !errors.Is(err, unix.EPIPE) {
		s.err = fmt.Errorf("%s: %w", operation, err)
	}
}

// outputPipe returns a pipe whose write end is for the command.
func (s *Streams) outputPipe() (read, write int, err error) {
	if read, write, err = Pipe(); err == nil {
		s.commandEnds = append(s.commandEnds, write)
	}
	return read, write, err
}
