// Package hint works out why a command failed, when the sandbox was the likely cause, and so which option would cure it.
// Start reading at [Command.ForLimit] and [Command.ForStatus]. Package event words the hints.
package hint

import (
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/sandbox/isolation"
	"github.com/lockrun/lockrun/internal/sandbox/limits"
	"github.com/lockrun/lockrun/internal/sandbox/result"
)

// Command is one command of a sandbox.
type Command struct {
	Sandbox *isolation.Setup
	Args    []string
	// Timeout and CPUTime are the command's own, which in a box may differ from the policy's.
	Timeout, CPUTime time.Duration
}

// ForLimit returns the hint for the first of the limits that a failed command reached, or nil.
func (c Command) ForLimit(reached limits.Set) event.Event {
	p := c.Sandbox.Limits.Policy()
	switch {
	case reached.Has(limits.Timeout):
		return event.TimedOut{Limit: c.Timeout}
	case reached.Has(limits.CPUTime):
		return event.OutOfCPUTime{Limit: c.CPUTime}
	case reached.Has(limits.OuterMemory):
		return event.OutOfMemory{}
	case reached.Has(limits.Memory):
		return event.OutOfMemory{Limit: p.Memory, HiddenFromJava: c.Sandbox.Limits.MemoryIsInvisible()}
	case reached.Has(limits.Pids):
		maxPids := c.Sandbox.Limits.MaxPids()
		return event.OutOfPids{Limit: maxPids, SetByCaller: maxPids < p.Pids}
	case reached.Has(limits.Disk):
		return event.OutOfDisk{Limit: p.Disk}
	}
	return nil
}

// ForStatus returns the hint for a command that failed and reached no limit, or nil.
// obstacle returns the isolation's own, which is the least certain.
func (c Command) ForStatus(status unix.WaitStatus, obstacle func() event.Event) event.Event {
	v := c.Sandbox.View
	switch {
	case status.Signal() == unix.SIGSYS && c.Sandbox.Policy.Seccomp != "":
		return event.KilledBySeccomp{}
	case status.Signal() == unix.SIGABRT: // many runtimes end this way after an error
		return obstacle()
	case status.Signaled():
		return nil
	}
	if hint := c.forDevice(); hint != nil {
		return hint
	}
	for _, arg := range c.Args[min(1, len(c.Args)):] {
		// The user has been told at the start about a working directory that holds HOME.
		if path := c.unshared(arg); path != "" && (!v.CwdHoldsHome || !hostpath.Within(path, v.UnsharedCwd)) {
			return event.NotShared{Path: path}
		}
	}
	if code := status.ExitStatus(); v.UnsharedCwd != "" && !v.CwdHoldsHome && (code == result.ExitNotExecutable || code == result.ExitNotFound) {
		return event.CwdNotShared{Dir: v.UnsharedCwd}
	}
	return obstacle()
}

// unshared returns the host's file that a word names, if the sandbox does not show it, or "".
func (c Command) unshared(word string) string {
	if c.Sandbox.Root != nil || word == "" || c.Sandbox.IsBox && !filepath.IsAbs(word) || namesDescriptor(word) {
		return ""
	}
	path, err := filepath.Abs(word)
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if err != nil || c.Sandbox.View.Governs(path) {
		return ""
	}
	return path
}

// namesDescriptor reports whether a word names one of the command's own descriptors, which are not this process's.
func namesDescriptor(word string) bool {
	return hostpath.WithinAny(word, "/dev/fd", "/proc/self") || strings.HasPrefix(word, "/dev/std")
}
