package result

import (
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/sys/stdio"
)

// MayHaveBeenDenied reports whether a command without --why failed in a way that --why might explain.
// A limit is no such failure, and nor is a signal that someone sent, such as that of Ctrl-C.
func (r Result) MayHaveBeenDenied() bool {
	if r.Denied != nil || r.ExitCode == 0 || r.Reason == "setup" && r.ExitCode == ExitSetup {
		return false
	}
	for _, option := range r.LimitsReached {
		if option != "max-output" { // it ends nothing
			return false
		}
	}
	switch unix.Signal(r.ExitCode - exitSignalBase) { // a shell passes on its child's status
	case unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGKILL, unix.SIGPIPE, unix.SIGTERM:
		return false
	}
	return true
}

// ReportDenials tells the user what --why found, or that --why exists if someone is there to read it. It comes after all other output.
func ReportDenials(denied []event.Denial, mayHaveBeenDenied, inBox bool, events event.Sink) {
	if mayHaveBeenDenied && stdio.IsTerminal(2) {
		events.Emit(event.TryWhy{})
	}
	for _, line := range event.DescribeDenials(denied, inBox) {
		events.Emit(line)
	}
}
