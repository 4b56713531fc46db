package sandbox

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sandbox/limits"
	"github.com/lockrun/lockrun/internal/sys/proctree"
)

// A cell is interrupted more than once, since a call such as system(3) swallows the signal and the cell goes on.
const (
	interrupts        = 3
	interruptInterval = time.Second
)

// Cell is [Running.Script] for an interpreter, whose state is worth saving. A timeout or [Execution.Kill] sends
// SIGINT to it and to what the cell has started, and kills them only if the cell does not end. Other limits kill at once.
func (r *Running) Cell(c Command) (*Execution, error) {
	return r.beginWithin(c, func(e *Execution, kill func()) {
		if e.killedFor == 0 || e.killedFor == limits.Timeout {
			e.interrupt(interrupts, kill)
		} else {
			kill()
		}
	})
}

// interrupt is called with the mutex held, so no signal can arrive once the execution has finished and the next has begun.
func (e *Execution) interrupt(times int, kill func()) {
	if times == 0 {
		kill()
		return
	}
	for _, pid := range e.processes() {
		_ = unix.Kill(pid, unix.SIGINT) // it may have just ended
	}
	e.sandbox.clock.After(interruptInterval, func() {
		e.mutex.Lock()
		defer e.mutex.Unlock()
		if !e.isFinished() {
			e.interrupt(times-1, kill)
		}
	})
}

// KillLeftovers kills the processes that a cell has started, and spares the interpreter.
func (r *Running) KillLeftovers(cell *Execution) {
	proctree.Kill(func() []int {
		interpreter := r.supervisor.CommandPid()
		if interpreter == 0 {
			return nil
		}
		return slices.DeleteFunc(cell.processes(), func(pid int) bool { return pid == interpreter })
	})
}
