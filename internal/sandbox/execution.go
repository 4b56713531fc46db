package sandbox

import (
	"slices"
	"sync"
	"time"

	"github.com/lockrun/lockrun/internal/engine"
	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/network/gate"
	"github.com/lockrun/lockrun/internal/sandbox/broker"
	"github.com/lockrun/lockrun/internal/sandbox/hint"
	"github.com/lockrun/lockrun/internal/sandbox/isolation"
	"github.com/lockrun/lockrun/internal/sandbox/limits"
	"github.com/lockrun/lockrun/internal/sandbox/result"
	"github.com/lockrun/lockrun/internal/sandbox/why"
	"github.com/lockrun/lockrun/internal/seccomp"
	"github.com/lockrun/lockrun/internal/sys/proctree"
)

// maxRefusals bounds the result's list of refused destinations.
const maxRefusals = 1000

// Execution supervises one piece of work that has limits and a result of its own: the command of a single run,
// a command in a box, or one script in a box's shell. This file starts and kills it, and ending.go decides why it ended.
type Execution struct {
	sandbox *sandbox
	command hint.Command
	events  event.Sink
	// isShell is set for a box's persistent shell, each of whose scripts is an execution too.
	isShell bool
	// canOnlyDelete is set if its process started while the box was past --disk.
	canOnlyDelete bool
	started       time.Time
	mark          limits.Mark
	obstacles     *broker.Obstacles
	result        result.Result
	// observer is nil without --why. A script has its shell's.
	observer *why.Observer
	// weaknesses are those that it has beyond the sandbox's.
	weaknesses []event.Event
	// top returns the process beneath which its processes are. The trees of spared are there too, but are not its own.
	top    func() int
	spared []int
	// cpuTime is set for a script, which has no process whose usage the kernel would report.
	cpuTime                     func() time.Duration
	cancelTimeout, cancelBudget func()
	finished                    chan struct{}
	lapses                      lapses

	// mutex guards the rest.
	mutex sync.Mutex
	kill  func()
	// wasKilled is set if lockrun killed it, and killedFor if that was for a limit. blame is any other cause.
	wasKilled bool
	killedFor limits.Set
	blame     event.Event
	refusals  []gate.Refusal
}

func (s *sandbox) newExecution(c Command) *Execution {
	e := &Execution{
		sandbox: s, command: hint.Command{Sandbox: &s.Setup, Args: c.Args, Timeout: c.Timeout, CPUTime: c.CPUTime},
		events: c.Events, isShell: c.IsShell, started: time.Now(), obstacles: &broker.Obstacles{}, result: result.New(),
		cancelTimeout: func() {}, cancelBudget: func() {}, finished: make(chan struct{}),
	}
	if c.Why || s.Policy.Why {
		e.observer = &why.Observer{}
	}
	return e
}

// register has the execution told of refusals and lapses from now on. kill is called at most once, to end its processes.
func (e *Execution) register(kill func()) {
	s := e.sandbox
	e.kill = kill
	s.mutex.Lock()
	s.executions = append(s.executions, e)
	hasReported := s.gateHasReported
	s.gateHasReported = false
	s.mutex.Unlock()
	if hasReported {
		s.isolation.ForgetRefusals()
	}
}

func (e *Execution) unregister() {
	s := e.sandbox
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.executions = slices.DeleteFunc(s.executions, func(other *Execution) bool { return other == e })
}

func (s *sandbox) running() []*Execution {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return slices.Clone(s.executions)
}

// startLimits is called before the processes beneath top do any work.
func (e *Execution) startLimits(top func() int) {
	s := e.sandbox
	e.top = top
	e.cancelTimeout = s.clock.After(e.command.Timeout, func() { e.killFor(limits.Timeout) })
	if e.command.CPUTime > 0 {
		e.cancelBudget = s.Limits.LimitCPUTime(e.command.CPUTime, top(), func() { e.killFor(limits.CPUTime) })
	}
	s.watcher.Wake()
	if !e.isShell && s.Follower.HasReadOnlyOverlay() {
		e.keepRefreshing()
	}
}

// stopLimits returns the limit for which the execution was killed, if any. Nothing kills it from then on.
func (e *Execution) stopLimits() limits.Set {
	e.cancelTimeout()
	e.cancelBudget()
	e.mutex.Lock()
	defer e.mutex.Unlock()
	close(e.finished)
	return e.killedFor
}

// exec loads the seccomp filter in a process that has been confined, and runs the program.
func (e *Execution) exec(process *engine.Process, program engine.Program, profile *seccomp.Filter) error {
	s := e.sandbox
	command := isolation.Command{TopPid: s.processes.Pid(), Obstacles: e.obstacles, AdmitAllocation: s.watcher.AdmitAllocation, HasRoom: s.allocationCheck()}
	if e.observer != nil {
		command.Observer = &broker.Observer{} // execObserved completes it
	}
	filter, listen := s.isolation.Filter(profile, command)
	if listen == nil && command.HasRoom != nil { // a process can have only one listener
		filter, listen = s.watchAllocations(profile, command)
	}
	if e.observer != nil {
		return e.execObserved(process, program, filter, listen, command.Observer)
	}
	return e.execFiltered(process, program, filter, listen)
}

func (e *Execution) execFiltered(process *engine.Process, program engine.Program, filter *seccomp.Filter, listen func(int) error) error {
	if err := process.Exec(program, filter, listen); err != nil {
		return err
	}
	e.result.Enforced = e.sandbox.enforced()
	return nil
}

// Kill ends the execution's processes.
func (e *Execution) Kill() { e.killFor(0) }

func (e *Execution) killFor(limit limits.Set) {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	if !e.wasKilled && !e.isFinished() {
		e.wasKilled, e.killedFor = true, limit
		e.kill()
	}
}

// killAll ends every command, and whatever earlier ones left running.
func (s *sandbox) killAll(limit limits.Set) {
	for _, e := range s.running() {
		e.killFor(limit)
	}
	proctree.Kill(s.processes.Orphans)
}

// Finished is closed once the execution has ended.
func (e *Execution) Finished() <-chan struct{} { return e.finished }

func (e *Execution) isFinished() bool {
	select {
	case <-e.finished:
		return true
	default:
		return false
	}
}

// WasKilled reports, once the execution has ended, whether lockrun ended it.
func (e *Execution) WasKilled() bool { return e.wasKilled }

// noteNetworkEvent tells every execution, since the gate does not know whose connection it was.
func (s *sandbox) noteNetworkEvent(report event.Event) {
	s.mutex.Lock()
	s.gateHasReported = true
	s.mutex.Unlock()
	for _, e := range s.running() {
		if refusal, isRefusal := report.(gate.Refusal); !isRefusal || e.addRefusal(refusal) {
			e.events.Emit(report)
		}
	}
}

func (e *Execution) addRefusal(refusal gate.Refusal) (isNew bool) {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	if isNew = len(e.refusals) < maxRefusals && !slices.Contains(e.refusals, refusal); isNew {
		e.refusals = append(e.refusals, refusal)
		if e.observer != nil {
			e.observer.SeeRefusal(refusal)
		}
	}
	return isNew
}

func (e *Execution) refused() []gate.Refusal {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	return append([]gate.Refusal{}, e.refusals...)
}
