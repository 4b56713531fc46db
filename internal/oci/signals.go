package oci

import (
	"errors"
	"os"
	"os/signal"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/background"
	"github.com/lockrun/lockrun/internal/stdio"
)

// signalRelay passes lockrun's signals to a process in the foreground.
type signalRelay struct {
	caught    chan os.Signal
	catching  func() (struct{}, error)
	subreaper bool
}

// catchSignals begins with the signals that end a program. Each costs a trip to another thread, so
// the rest wait until the program runs.
func catchSignals(subreaper bool) *signalRelay {
	r := &signalRelay{caught: make(chan os.Signal, 128), subreaper: subreaper}
	if subreaper {
		_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) // without it, orphans go to the host's init
	}
	r.catching = background.Start(func() (struct{}, error) {
		signal.Notify(r.caught, unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT)
		return struct{}{}, nil
	})
	return r
}

// ready waits until no signal can end lockrun and leave the program running. A nil relay has nothing to wait for.
func (r *signalRelay) ready() {
	if r != nil {
		_, _ = r.catching()
	}
}

func (r *signalRelay) forwardUntilExit(pid int, terminal *stdio.Terminal) unix.WaitStatus {
	// A pidfd, since the relay outlives the process's id.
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
	signal.Notify(r.caught)
	for caught := range r.caught {
		switch number := caught.(unix.Signal); {
		case number == unix.SIGCHLD, number == unix.SIGURG, number == unix.SIGPIPE: // these concern lockrun itself
		case number == unix.SIGWINCH && terminal != nil:
			terminal.Resize()
		default:
			_ = unix.PidfdSendSignal(pidfd, number, nil, 0)
		}
	}
}
