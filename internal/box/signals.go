package box

import (
	"os/signal"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sys/sigcatch"
	"github.com/lockrun/lockrun/internal/sys/stdio"
)

func (a *attachment) signal(number unix.Signal) {
	_ = a.keeper.send("signal", fields{}.withNumber("signal", int64(number))) // relay notices a keeper that is gone
}

func (a *attachment) forwardSignals() {
	caught, err := sigcatch.Catch(slices.DeleteFunc([]unix.Signal{
		unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT, unix.SIGUSR1, unix.SIGUSR2, unix.SIGTSTP, unix.SIGCONT, unix.SIGWINCH,
	}, func(number unix.Signal) bool { return signal.Ignored(number) })...)
	if err != nil {
		return // a signal then ends the caller, and so the command
	}
	go func() {
		for number := range caught {
			a.forward(number.(unix.Signal))
		}
	}()
}

func (a *attachment) forward(number unix.Signal) {
	switch {
	case number == unix.SIGTSTP:
		a.suspend(false)
	case number != unix.SIGWINCH && number != unix.SIGCONT:
		a.signal(number)
	case a.terminal == nil:
	case number == unix.SIGWINCH:
		a.terminal.Resize()
	default:
		a.terminal.Resume()
	}
}

// commandStopped stops the caller too, but only at the user's Ctrl-Z, as a single run does.
func (a *attachment) commandStopped(by unix.Signal) {
	if a.terminal != nil && a.terminal.JustTyped(unix.SIGTSTP) {
		a.suspend(true)
		a.signal(unix.SIGCONT) // the keeper continues only what it stopped
	} else if by == unix.SIGTSTP {
		a.signal(unix.SIGCONT) // nobody else could continue it
	}
}

// suspend stops the command and the caller, and returns when the shell continues the job.
func (a *attachment) suspend(withGroup bool) {
	_ = a.keeper.send("suspend", nil)
	stdio.Suspend(a.terminal, withGroup)
	_ = a.keeper.send("continue", nil)
}
