package sandbox

import (
	"fmt"

	"github.com/lockrun/lockrun/internal/engine"
	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/sandbox/broker"
	"github.com/lockrun/lockrun/internal/seccomp"
)

// Package why works out what a command was refused. This file connects it to an execution.

// execObserved is execFiltered under --why. A process can have only one listener, so the observer shares any that it has.
func (e *Execution) execObserved(process *engine.Process, program engine.Program, filter *seccomp.Filter, listen func(int) error, observer *broker.Observer) (err error) {
	if filter, err = e.observer.Filter(filter, observer); err != nil {
		return fmt.Errorf("--why: %w", err)
	}
	if listen == nil {
		listen = func(listener int) error {
			return e.sandbox.allocationBrokers.Start(listener, broker.Config{Observer: observer})
		}
	}
	if !e.isShell {
		e.startObserving()
	}
	return e.execFiltered(process, program, filter, listen)
}

func (e *Execution) startObserving() { e.observer.Start(&e.sandbox.Setup, e.sandbox.isolation) }

// observeProgram covers the search for the command's own program, which comes before the filter is loaded.
func (e *Execution) observeProgram(failure *engine.ProgramError) {
	if e.observer != nil {
		e.startObserving()
		e.observer.SeeProgram(failure.Name)
	}
}

// collectDenials ends the observation, once the exit status is known. Later calls do nothing.
func (e *Execution) collectDenials() {
	if e.observer != nil && !e.isShell && e.result.Denied == nil {
		e.result.Denied = append([]event.Denial{}, e.observer.Finish(e.result.ExitCode != 0)...)
	}
}
