// Package result is how a command ended, as --result writes it, and lockrun's own exit statuses.
package result

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/changes"
	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/network/gate"
	"github.com/lockrun/lockrun/internal/sandbox/limits"
)

// Exit statuses of lockrun's own.
const (
	ExitTimeout       = 124
	ExitSetup         = 125
	ExitNotExecutable = 126
	ExitNotFound      = 127
	exitSignalBase    = 128
	// ExitKilled is what lockrun, like a shell, reports for a command that died of SIGKILL.
	ExitKilled = exitSignalBase + int(unix.SIGKILL)
)

// StatusKilled is the wait status of a command that lockrun or the kernel had to kill.
const StatusKilled = unix.WaitStatus(unix.SIGKILL)

// Result is how a command ended.
type Result struct {
	Version int `json:"version"`
	// Reason is exit, signal, timeout, cpu-time, oom or setup.
	Reason string `json:"reason"`
	// ExitCode is lockrun's own exit status.
	ExitCode        int      `json:"exit_code"`
	Signal          *int     `json:"signal"`
	Error           *string  `json:"error"`
	WallMillis      float64  `json:"wall_ms"`
	CPUMillis       float64  `json:"cpu_ms"`
	PeakMemoryBytes int64    `json:"peak_memory_bytes"`
	OutputTruncated bool     `json:"output_truncated"`
	Enforced        Enforced `json:"enforced"`
	Degraded        []string `json:"degraded"`
	// LimitsReached has the long name of each option whose limit the command was seen to reach.
	LimitsReached []string `json:"limits_reached"`

	Changes []changes.Change `json:"changes"`
	// Applied is set if the changes were written to the host.
	Applied bool `json:"applied"`
	// Kept is the id under which `lockrun changes` has the changes, if they were stored and not applied.
	Kept    string         `json:"kept,omitempty"`
	Refused []gate.Refusal `json:"refused"`
	// Denied is nil without --why. The likeliest cause of a failure comes first.
	Denied []event.Denial `json:"denied,omitzero"`

	// Err and Weaknesses are Error and Degraded before they were worded.
	Err        error         `json:"-"`
	Weaknesses []event.Event `json:"-"`
	// Explanation is the line that told the user why the command ended, if there was one.
	Explanation string `json:"-"`
	// Interrupted is set if the command died of a Ctrl-C typed on lockrun's terminal.
	Interrupted bool `json:"-"`
}

// Enforced is what confined the command.
type Enforced struct {
	Isolation   string `json:"isolation"`
	LandlockABI int    `json:"landlock_abi"`
	Seccomp     bool   `json:"seccomp"`
	// Limits is cgroup2, cgroup1, rlimit or sampling.
	Limits string `json:"limits"`
}

// NothingEnforced is what is claimed for a command that never started.
func NothingEnforced() Enforced { return Enforced{Isolation: "none", Limits: "none"} }

// New returns a result that claims nothing yet. Its lists are empty, since JSON would show nil as null.
func New() Result {
	return Result{
		Version: 1, Enforced: NothingEnforced(),
		Degraded: []string{}, LimitsReached: []string{}, Changes: []changes.Change{}, Refused: []gate.Refusal{},
	}
}

// Success returns the result of a set-up that worked, and ran no command.
func Success(enforced Enforced, degraded []string) Result {
	r := New()
	r.Reason, r.Enforced, r.Degraded = "exit", enforced, degraded
	return r
}

// Failure returns the result of a run that could not be set up.
func Failure(err error) Result {
	r := New()
	r.SetFailure(ExitSetup, err, event.Failure{Err: err})
	return r
}

// Killed returns the result of a command of which nothing is known but why it was killed.
func Killed(why event.Event) Result {
	r := New()
	r.SetKilled(why)
	return r
}

// SetFailure records that lockrun failed, or could not run the program. told is how the user is told of err.
func (r *Result) SetFailure(exitCode int, err error, told event.Event) {
	r.Reason, r.ExitCode, r.Signal = "setup", exitCode, nil
	r.Err, r.Error = err, new(told.Message())
}

// SetKilled records that something other than a limit killed the command.
func (r *Result) SetKilled(why event.Event) {
	r.SetEnding(StatusKilled, 0)
	r.Error, r.Explanation = new(why.Message()), why.Message()
}

// SetEnding decides the reason and the exit status, from how the command ended and the limits that it reached.
func (r *Result) SetEnding(status unix.WaitStatus, reached limits.Set) {
	r.Reason, r.ExitCode = "exit", status.ExitStatus()
	if status.Signaled() {
		r.Reason, r.ExitCode, r.Signal = "signal", exitSignalBase+int(status.Signal()), new(int(status.Signal()))
	}
	switch {
	case reached.Has(limits.Timeout):
		r.Reason, r.ExitCode = "timeout", ExitTimeout
	case reached.Has(limits.CPUTime):
		r.Reason, r.ExitCode = "cpu-time", ExitTimeout
	case reached.Has(limits.Memory) && r.ExitCode == ExitKilled: // a shell passes on its child's status
		r.Reason = "oom"
	}
	r.addLimits(reached.Options()...)
}

// SetTruncated records whether --max-output cut anything, and returns that.
func (r *Result) SetTruncated(cut bool) bool {
	if r.OutputTruncated = cut; cut {
		r.addLimits("max-output")
	}
	return cut
}

func (r *Result) addLimits(options ...string) {
	r.LimitsReached = append(r.LimitsReached, options...)
	slices.Sort(r.LimitsReached)
	r.LimitsReached = slices.Compact(r.LimitsReached)
}

// AddWeaknesses adds to Degraded.
func (r *Result) AddWeaknesses(weaknesses ...event.Event) {
	r.Weaknesses = append(r.Weaknesses, weaknesses...)
	r.Degraded = append(r.Degraded, event.Messages(weaknesses)...)
}

// Millis converts a duration to the unit of WallMillis and CPUMillis.
func Millis(duration time.Duration) float64 { return float64(duration.Microseconds()) / 1000 }
