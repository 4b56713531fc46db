package sandbox

import (
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/engine"
	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/sandbox/limits"
	"github.com/lockrun/lockrun/internal/sandbox/result"
)

// An execution's result is made in three steps: findLimitsReached while the cgroup still exists,
// conclude once the command's own output has been written, and complete.

// findLimitsReached returns the limits that a command which has just ended was seen to reach.
func (e *Execution) findLimitsReached(status unix.WaitStatus, killedFor limits.Set) limits.Set {
	reached, failed := killedFor, status != 0
	if failed || !e.sandbox.IsBox { // a box's counters may have been moved by another command
		reached |= e.sandbox.watcher.ReachedSince(e.mark)
	}
	// A kill for --disk can come just after the command has succeeded. The user must still be told of the overshoot.
	if killedInTime := failed && reached.Has(limits.Disk); !killedInTime && e.reachedDisk(failed) {
		reached |= limits.Disk
	}
	return reached
}

// conclude sets the reason and the exit status, and tells the user what to change if the sandbox was the likely cause of a failure.
func (e *Execution) conclude(status unix.WaitStatus, reached limits.Set) {
	e.result.SetEnding(status, reached)
	e.sandbox.isolation.AfterCommand(e.events)
	e.reportRefusedRenames()
	e.collectDenials()
	if e.result.ExitCode == 0 {
		return
	}
	cause := e.command.ForLimit(reached)
	if cause == nil && len(e.result.Denied) == 0 { // what was observed is better than a guess
		cause = e.command.ForStatus(status, e.explainObstacle)
	}
	if cause != nil {
		e.result.Explanation = cause.Message()
		e.events.Emit(cause)
	}
}

func (e *Execution) explainObstacle() event.Event {
	if len(e.refused()) > 0 { // the gate has named a likelier cause
		return nil
	}
	return e.sandbox.isolation.ExplainFailure(e.command.Args, e.obstacles)
}

// complete returns the result. failure is set if lockrun could not do its own part.
func (e *Execution) complete(failure error) result.Result {
	lapses, fatalLapse := e.lapses.collect()
	e.sandbox.mutex.Lock() // a box's weaknesses change with its limits
	e.result.AddWeaknesses(slices.Concat(e.sandbox.weaknesses, e.weaknesses, lapses)...)
	e.sandbox.mutex.Unlock()
	e.result.WallMillis, e.result.Refused = result.Millis(time.Since(e.started)), e.refused()
	if err := errors.Join(fatalLapse, failure); err != nil {
		exitCode, cause := result.ExitSetup, event.Event(event.Failure{Err: err})
		if program, ok := errors.AsType[*engine.ProgramError](err); ok {
			exitCode, cause = e.command.ForProgram(program)
			e.observeProgram(program)
		}
		e.result.SetFailure(exitCode, err, cause)
		e.events.Emit(cause)
	}
	e.collectDenials()
	return e.result
}

// Blame notes why the execution is about to be killed, if not for a limit. The first cause counts.
func (e *Execution) Blame(cause event.Event) {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	if e.blame == nil {
		e.blame = cause
	}
}

// Finish returns the result of an execution in a box, which has ended with this status.
func (e *Execution) Finish(status unix.WaitStatus) result.Result {
	s := e.sandbox
	s.Follower.CheckCovers()
	killedFor := e.stopLimits()
	e.unregister()
	e.checkProject()
	if e.cpuTime != nil {
		e.result.CPUMillis = result.Millis(e.cpuTime())
	}
	e.mutex.Lock()
	blame := e.blame
	e.mutex.Unlock()
	// A shell may outlive its command for a moment, and pass the status on.
	diedOfKill := status == result.StatusKilled || status.ExitStatus() == result.ExitKilled
	if blame != nil && diedOfKill && killedFor == 0 && !s.Limits.ReachedSince(e.mark).Has(limits.Memory) {
		e.result.SetKilled(blame)
		e.events.Emit(blame)
	} else {
		e.conclude(status, e.findLimitsReached(status, killedFor))
	}
	return e.complete(nil)
}
