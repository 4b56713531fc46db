package sandbox

import (
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/engine"
	"github.com/lockrun/lockrun/internal/nsexec"
	"github.com/lockrun/lockrun/internal/sys/stdio"
)

// killed is the status of a command that lockrun, or the kernel, had to end.
const killed = unix.WaitStatus(unix.SIGKILL)

// ending is how the command ended, and which limits it met on the way.
type ending struct {
	status                                                    unix.WaitStatus
	timedOut, outOfCPUTime, outOfMemory, outOfPids, outOfDisk bool
	// byOuterLimit: the memory that ran out was the caller's or the host's.
	byOuterLimit bool
}

// supervise passes signals on and watches the limits until the command ends or must be ended, and
// then kills what is left.
func (s *sandbox) supervise(init *engine.Init, terminal *stdio.Terminal, signals <-chan os.Signal) ending {
	events := watchEvents(init)
	defer func() {
		s.kill(init)
		for range events { // the watcher must be done before its socket is closed
		}
	}()
	var deadline, nextCheck <-chan time.Time
	if s.policy.Timeout > 0 {
		// The init keeps the deadline too, but it competes with the command for the processor.
		deadline = time.After(s.policy.Timeout)
	}
	if s.limits.samples() || s.limits.watchesRlimit() || s.limits.samplesDisk || s.policy.CPUTime > 0 {
		nextCheck = time.After(sampleInterval / 2)
	}
	var refresh <-chan time.Time
	if s.host.hasReadOnlyOverlay() {
		refresh = time.Tick(refreshInterval)
	}
	for {
		select {
		case <-refresh:
			s.host.refreshReadOnly()
		case <-s.mustEnd:
			return ending{status: killed}
		case event := <-events:
			if !event.Status.Stopped() {
				return ending{status: event.Status, timedOut: event.Deadline}
			}
			commandStopped(init, terminal, event.Status.StopSignal())
		case signal := <-signals:
			forward(init, terminal, signal.(unix.Signal))
		case <-deadline:
			return ending{status: killed, timedOut: true}
		case <-nextCheck:
			var passed ending
			if passed, nextCheck = s.checkLimits(init.Pid()); passed != (ending{}) {
				passed.status = killed
				return passed
			}
		}
	}
}

// kill ends every process. The broker goes first, so that none can start a new process group.
func (s *sandbox) kill(init *engine.Init) {
	s.isolation.ending()
	init.Kill()
}

// watchEvents reports each stop of the command, then its end.
func watchEvents(init *engine.Init) <-chan nsexec.Event {
	events := make(chan nsexec.Event, 1)
	go func() {
		defer close(events)
		for {
			event, err := init.NextEvent()
			if err != nil || event.Deadline {
				event.Status = killed
			}
			events <- event
			if !event.Status.Stopped() {
				return
			}
		}
	}()
	return events
}

// drain waits for the last output to be taken. A reader that never takes it must not make lockrun
// deaf, so a signal ends the wait.
func drain(streams *stdio.Streams, signals <-chan os.Signal) (done bool) {
	if !streams.Relays() {
		streams.Close()
		return true
	}
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		streams.Close()
	}()
	for {
		select {
		case <-closed:
			return true
		case signal := <-signals:
			if signal == unix.SIGINT || signal == unix.SIGTERM || signal == unix.SIGHUP || signal == unix.SIGQUIT {
				select {
				case <-closed:
					return true
				case <-time.After(time.Second):
					return false
				}
			}
		}
	}
}
