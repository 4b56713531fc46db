// Package why is --why: it watches a command's system calls, works out which of them the sandbox refuses, and finds
// the option that would allow each.
//
// A seccomp notification comes before the kernel carries a call out, so its outcome is not seen but predicted, from
// the view and the command's own files. That is advice and never enforcement, so a race does no harm.
// Start reading at [Observer.see].
package why

import (
	"sync"
	"sync/atomic"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/network/gate"
	"github.com/lockrun/lockrun/internal/sandbox/broker"
	"github.com/lockrun/lockrun/internal/sandbox/isolation"
	"github.com/lockrun/lockrun/internal/sandbox/why/restart"
	"github.com/lockrun/lockrun/internal/seccomp"
)

// Observer watches the processes that share one seccomp filter. Its zero value ignores them until it is started.
type Observer struct {
	current   atomic.Pointer[observation]
	restarter *restart.Restarter
}

// Filter returns the filter that the command is to load in place of its own, and sets up the broker's side of it.
func (o *Observer) Filter(own *seccomp.Filter, inBroker *broker.Observer) (*seccomp.Filter, error) {
	rules := restart.Rules()
	for _, call := range watchedCalls() {
		rules = append(rules, seccomp.Rule{Calls: []string{call.name}, When: call.when})
	}
	observed, verdicts, err := own.Observed(rules)
	inBroker.Verdicts, inBroker.See, o.restarter = verdicts, o.see, restart.New(verdicts)
	return observed, err
}

// observation is what one execution was refused.
type observation struct {
	sandbox *sandbox
	calls   map[uint32]watchedCall

	// busy is held while a call is judged. It guards the sandbox's caches, and harmless.
	busy sync.Mutex
	// harmless has the accesses that need not be judged again. A build makes the same ones many times.
	harmless      map[fileAccess]bool
	findings      findings
	hostListeners gate.HostListeners
}

// Start begins an observation, unless one is under way.
func (o *Observer) Start(setup *isolation.Setup, confinement isolation.Isolation) {
	started := &observation{sandbox: newSandbox(setup, confinement), calls: watchedCallsByNumber(), harmless: map[fileAccess]bool{}}
	if o.current.CompareAndSwap(nil, started) {
		started.sandbox.lookups.Subscribe(&started.findings)
	}
}

// see judges a call that waits. verdict is the seccomp filter's and the broker's.
func (o *Observer) see(n broker.Notification, verdict seccomp.Verdict) {
	o.restarter.See(n)
	current := o.current.Load()
	if current == nil {
		return
	}
	current.busy.Lock()
	defer current.busy.Unlock()
	if verdict.Errno != 0 {
		current.seeRefusedCall(n, verdict)
	}
	if call, isWatched := current.calls[n.Call().Number]; isWatched && !verdict.ByProfile {
		call.see(current, caller{n})
	}
}

// SeeRefusal records a destination that the gate has refused.
func (o *Observer) SeeRefusal(refusal event.Refusal) {
	if current := o.current.Load(); current != nil {
		current.findings.addRefusal(refusal)
	}
}

// SeeProgram judges the program of a command that could not be started.
func (o *Observer) SeeProgram(name string) {
	current := o.current.Load()
	current.busy.Lock()
	defer current.busy.Unlock()
	current.findings.add(current.sandbox.judgeCommand(name))
}

// Finish ends the observation, and returns what was denied, the likeliest cause of a failure first.
func (o *Observer) Finish(failed bool) []event.Denial {
	ended := o.current.Swap(nil)
	if ended == nil {
		return nil
	}
	ended.sandbox.lookups.Unsubscribe(&ended.findings)
	return ended.sandbox.report(ended.findings.worthTelling(failed))
}
