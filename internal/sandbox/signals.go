package sandbox

import (
	"os"
	"os/signal"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/engine"
	"github.com/lockrun/lockrun/internal/sys/sigcatch"
	"github.com/lockrun/lockrun/internal/sys/stdio"
)

// catchSignals catches the signals to pass on.
func catchSignals() (<-chan os.Signal, error) {
	return sigcatch.Catch(slices.DeleteFunc([]unix.Signal{
		unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT, unix.SIGUSR1, unix.SIGUSR2, unix.SIGTSTP, unix.SIGCONT, unix.SIGWINCH,
	}, func(number unix.Signal) bool { return signal.Ignored(number) })...) // as under nohup; the command inherits that
}

// forward sends the terminal's signals to the command's process group, and others to the command alone.
func forward(init *engine.Init, terminal *stdio.Terminal, number unix.Signal) {
	switch {
	case number == unix.SIGTSTP:
		suspend(init, terminal, false)
	case number == unix.SIGWINCH && terminal != nil:
		terminal.Resize()
	case number == unix.SIGCONT:
		if terminal != nil {
			terminal.Resume()
		}
	case number == unix.SIGINT, number == unix.SIGQUIT, number == unix.SIGHUP, number == unix.SIGWINCH:
		init.SignalGroup(number)
	default:
		init.Signal(number)
	}
}

// commandStopped stops lockrun too, but only at the user's Ctrl-Z: a command that could stop its
// supervisor at will would escape the limits that lockrun watches.
func commandStopped(init *engine.Init, terminal *stdio.Terminal, by unix.Signal) {
	switch {
	case terminal == nil:
	case terminal.JustTyped(unix.SIGTSTP):
		suspend(init, terminal, true)
	case by == unix.SIGTSTP:
		init.SignalGroup(unix.SIGCONT) // nobody else could continue it
	}
}

// suspend stops the whole sandbox and lockrun, and returns when the shell continues the job.
func suspend(init *engine.Init, terminal *stdio.Terminal, withGroup bool) {
	init.SignalAll(unix.SIGSTOP)
	stdio.Suspend(terminal, withGroup)
	init.SignalAll(unix.SIGCONT)
}

// PassOnInterrupt lets a script or make around lockrun see the Ctrl-C that the raw terminal kept from
// it. A shell goes on with its script unless the command dies of the signal too, so this may not return.
func (r Result) PassOnInterrupt() {
	if !r.interrupted {
		return
	}
	if session, _ := unix.Getsid(0); session == unix.Getpid() {
		return // no shell is there
	}
	sigcatch.Restore(unix.SIGINT)
	_ = unix.Kill(0, unix.SIGINT)
	runtime.LockOSThread()
	_ = unix.Tgkill(unix.Getpid(), unix.Gettid(), unix.SIGINT)
}
