package oci

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sys/sigcatch"
	"github.com/lockrun/lockrun/internal/sys/stdio"
)

// signalRelay passes lockrun's signals to a process in the foreground.
type signalRelay struct {
	caught    <-chan os.Signal
	subreaper bool
}

// catchSignals queues signals for the process from now on, so that none can kill lockrun and leave the process
// running. It returns nil for a detached process.
func (a Attachment) catchSignals(subreaper bool) (*signalRelay, error) {
	if a.Detach {
		return nil, nil
	}
	if subreaper {
		_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) // without it, orphans go to the host's init
	}
	signals := make([]unix.Signal, 0, sigcatch.Last)
	for number := unix.Signal(1); number <= sigcatch.Last; number++ {
		switch number {
		case unix.SIGCHLD, unix.SIGURG, unix.SIGPROF: // these concern lockrun itself
		case unix.SIGTTIN, unix.SIGTTOU: // these must stop it when it uses its terminal from the background
		case unix.SIGTSTP: // this is passed on only once the process runs
		default:
			signals = append(signals, number)
		}
	}
	caught, err := sigcatch.Catch(signals...)
	return &signalRelay{caught: caught, subreaper: subreaper}, err
}

func (r *signalRelay) forwardUntilExit(pid int, terminal *stdio.Terminal) unix.WaitStatus {
	_, _ = sigcatch.Catch(unix.SIGTSTP) // only a first call can fail
	// The relay uses a pidfd, because it keeps running after the pid is free for reuse.
	if pidfd, err := unix.PidfdOpen(pid, 0); err == nil {
		go r.forward(pidfd, terminal)
	}
	waitFor := pid
	if r.subreaper {
		waitFor = -1
	}
	for {
		var status unix.WaitStatus
		if reaped, err := unix.Wait4(waitFor, &status, 0, nil); reaped == pid || err != nil && !errors.Is(err, unix.EINTR) {
			return status
		}
	}
}

func (r *signalRelay) forward(pidfd int, terminal *stdio.Terminal) {
	_ = leaveShippedProfile() // it matters only to a container with an AppArmor profile
	for caught := range r.caught {
		switch number := caught.(unix.Signal); {
		case number == unix.SIGPIPE: // from lockrun's own writes
		case number == unix.SIGWINCH && terminal != nil:
			terminal.Resize()
		default:
			_ = unix.PidfdSendSignal(pidfd, number, nil, 0)
			if number == unix.SIGHUP && terminal != nil {
				terminal.PassOnHangUp()
			}
		}
	}
}
