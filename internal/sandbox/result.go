package sandbox

import (
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/changes"
	"github.com/lockrun/lockrun/internal/engine"
	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/network/gate"
)

// Exit statuses of lockrun's own.
const (
	ExitTimeout       = 124
	ExitSetup         = 125
	ExitNotExecutable = 126
	ExitNotFound      = 127
	exitSignalBase    = 128
)

// Result is how a run ended, as --result writes it.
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
	// LimitsReached has the long name of each option whose limit the command was seen to meet.
	LimitsReached []string `json:"limits_reached"`

	Changes []changes.Change `json:"changes"`
	// Applied: the changes were written to the host.
	Applied bool           `json:"applied"`
	Refused []gate.Refusal `json:"refused"`

	// Explanation is the line that told the user why the command ended, if there was one.
	Explanation string `json:"-"`
	// interrupted: the command died of a Ctrl-C typed on lockrun's terminal.
	interrupted bool
}

// Enforced is what confined the command. It claims nothing for a command that never started.
type Enforced struct {
	Isolation   string `json:"isolation"`
	LandlockABI int    `json:"landlock_abi"`
	Seccomp     bool   `json:"seccomp"`
	// Limits is cgroup2, cgroup1, rlimit or sampling.
	Limits string `json:"limits"`
}

func newResult() Result {
	return Result{
		Version: 1, Enforced: Enforced{Isolation: "none", Limits: "none"},
		Degraded: []string{}, LimitsReached: []string{}, Changes: []changes.Change{}, Refused: []gate.Refusal{},
	}
}

// Success returns the result of a set-up that worked, and ran no command.
func Success(enforced Enforced, degraded []string) Result {
	result := newResult()
	result.Reason, result.Enforced, result.Degraded = "exit", enforced, degraded
	return result
}

// Failure returns the result of a run that could not be set up.
func Failure(err error) Result {
	result := newResult()
	result.Reason, result.ExitCode, result.Error = "setup", ExitSetup, new(err.Error())
	return result
}

// Killed returns the result of a command of which nothing is known but why it was killed.
func Killed(why string) Result {
	result := newResult()
	result.setKilled(why)
	return result
}

func (r *Result) setKilled(why string) {
	r.Reason, r.ExitCode, r.Signal = "signal", exitSignalBase+int(unix.SIGKILL), new(int(unix.SIGKILL))
	r.Error, r.Explanation = &why, why
}

func (s *sandbox) fail(err error) {
	s.result.Reason, s.result.ExitCode, s.result.Signal = "setup", ExitSetup, nil
	message := err.Error()
	if program, ok := errors.AsType[*engine.ProgramError](err); ok {
		s.result.ExitCode, message = s.explainProgram(program)
	}
	s.result.Error = &message
	s.say.Emit(event.Line(message))
}

// SetTruncated records whether --max-output cut anything, and returns that.
func (r *Result) SetTruncated(cut bool) bool {
	if r.OutputTruncated = cut; cut && !slices.Contains(r.LimitsReached, "max-output") {
		r.LimitsReached = slices.Sorted(slices.Values(append(r.LimitsReached, "max-output")))
	}
	return cut
}

func millis(duration time.Duration) float64 { return float64(duration.Microseconds()) / 1000 }

// measure takes the cgroup's figures, or else the kernel's sums over the processes that were waited for.
func (s *sandbox) measure(usage unix.Rusage) {
	if s.policy.Result == "" {
		return
	}
	cpuTime := time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	if s.limits.group.Held.CPUTime {
		cpuTime = s.limits.group.CPUTime()
	}
	s.result.CPUMillis = millis(max(cpuTime, s.limits.sampledCPUTime))
	if s.result.PeakMemoryBytes = s.limits.group.PeakMemory(); s.result.PeakMemoryBytes == 0 {
		s.result.PeakMemoryBytes = max(usage.Maxrss<<10, s.limits.peakMemory)
	}
}

// conclude turns an ending into the result, and says what to change if the sandbox was the likely cause.
func (s *sandbox) conclude(ended ending) {
	r := &s.result
	r.Reason, r.ExitCode = "exit", ended.status.ExitStatus()
	if ended.status.Signaled() {
		r.Reason, r.ExitCode, r.Signal = "signal", exitSignalBase+int(ended.status.Signal()), new(int(ended.status.Signal()))
	}
	switch {
	case ended.timedOut:
		r.Reason, r.ExitCode = "timeout", ExitTimeout
	case ended.outOfCPUTime:
		r.Reason, r.ExitCode = "cpu-time", ExitTimeout
	case ended.outOfMemory && r.ExitCode == exitSignalBase+int(unix.SIGKILL): // a shell passes its child's on
		r.Reason = "oom"
	}
	for option, reached := range map[string]bool{
		"timeout": ended.timedOut, "cpu-time": ended.outOfCPUTime, "memory": ended.outOfMemory,
		"pids": ended.outOfPids, "disk": ended.outOfDisk,
	} {
		if reached {
			r.LimitsReached = append(r.LimitsReached, option)
		}
	}
	slices.Sort(r.LimitsReached)
	s.checkShareLinks()
	s.reportUnsigned()
	if r.ExitCode != 0 {
		if r.Explanation = s.hint(ended); r.Explanation != "" {
			s.say.Emit(event.Line(r.Explanation))
		}
	}
}
