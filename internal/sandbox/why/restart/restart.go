// Package restart keeps --why from making system calls fail with EINTR.
//
// A signal can interrupt a call in the moment before its seccomp notification is received. If the signal's handler
// lacks SA_RESTART, a call such as stat then fails, which no program expects: in dash, `job & test -e file` would
// sometimes be false. So a thread that installs such a handler is traced with ptrace, until it runs another program.
// When a signal is about to reach it, the tracer has the kernel restart the call instead.
//
// Most programs install no such handler, and are never traced.
package restart

import (
	"encoding/binary"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sandbox/broker"
	"github.com/lockrun/lockrun/internal/seccomp"
)

// frequentSignals are those that a program gets in the course of its work. 34 is the C library's SIGRTMIN. The others come
// once, to end or suspend it, and are left out because Python and many more would otherwise always be traced.
var frequentSignals = []unix.Signal{unix.SIGCHLD, unix.SIGALRM, unix.SIGVTALRM, unix.SIGPROF, unix.SIGUSR1, unix.SIGUSR2, unix.SIGIO, 34}

// Rules returns the rules for the notifications that [Restarter.See] needs.
func Rules() (rules []seccomp.Rule) {
	if !isSupported {
		return nil
	}
	for _, signal := range frequentSignals {
		rules = append(rules, seccomp.Rule{Calls: []string{"rt_sigaction"}, When: []seccomp.ArgTest{seccomp.Is(0, uint32(signal)), seccomp.IsNot(1, 0)}})
	}
	for _, request := range []uint32{unix.PTRACE_TRACEME, unix.PTRACE_ATTACH, unix.PTRACE_SEIZE} {
		rules = append(rules, seccomp.Rule{Calls: []string{"ptrace"}, When: []seccomp.ArgTest{seccomp.Is(0, request)}})
	}
	// A notification between two connects tells them apart, although their arguments may be the same.
	return append(rules, seccomp.Rule{Calls: []string{"socket"}})
}

// Restarter serves the processes that share one seccomp filter. One goroutine calls its methods.
type Restarter struct {
	verdicts *seccomp.Verdicts
	// tracer is nil until one is needed. hasYielded is set once the command has wanted to trace for itself.
	tracer     *tracer
	hasYielded bool

	// mutex guards threads, which has those that are traced, by id.
	mutex   sync.Mutex
	threads map[int]*thread
}

type thread struct {
	// lastCall is the last one whose notification was received.
	lastCall seccomp.Call
	// isDetached is set while a signal has stopped it. It is traced again from its next notification.
	isDetached bool
}

// New returns a restarter for a filter that is being observed.
func New(verdicts *seccomp.Verdicts) *Restarter {
	return &Restarter{verdicts: verdicts, threads: map[int]*thread{}}
}

// See must be given every notification, while its caller waits.
func (r *Restarter) See(n broker.Notification) {
	if !isSupported || r.hasYielded {
		return
	}
	call := n.Call()
	r.mutex.Lock()
	known := r.threads[n.Thread()]
	wasDetached := known != nil && known.isDetached
	if known != nil {
		*known = thread{lastCall: call}
	}
	r.mutex.Unlock()
	switch {
	case call.Number == unix.SYS_PTRACE: // a process can have only one tracer
		r.hasYielded = true
		r.tracer.stop()
	case wasDetached || known == nil && call.Number == unix.SYS_RT_SIGACTION && installsInterruptingHandler(n):
		for n.IsWaiting() && !r.tracer.attach(n.Thread()) {
			r.tracer = startTracer(r)
		}
	}
}

func installsInterruptingHandler(n broker.Notification) bool {
	const ignore, saRestart = 1, 0x10000000
	var action [16]byte // a sigaction begins with the handler and the flags
	if n.Read(1, action[:]) != nil {
		return false
	}
	return binary.NativeEndian.Uint64(action[:]) > ignore && binary.NativeEndian.Uint64(action[8:])&saRestart == 0
}

// update changes what is known of a thread, and forgets it for nil.
func (r *Restarter) update(tid int, state *thread) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if state == nil {
		delete(r.threads, tid)
	} else {
		r.threads[tid] = state
	}
}

// wasOnlyWaiting reports whether a call that a signal has interrupted was waiting for lockrun, and not blocked in its own work.
func (r *Restarter) wasOnlyWaiting(tid int, call seccomp.Call) bool {
	if !r.verdicts.Notifies(call) {
		return false
	}
	r.mutex.Lock()
	known := r.threads[tid]
	wasReceived := known != nil && known.lastCall == call
	r.mutex.Unlock()
	return !wasReceived || !mayBlock(tid, call)
}
