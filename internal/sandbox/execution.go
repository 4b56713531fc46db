package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/network/gate"
	"github.com/lockrun/lockrun/internal/sys/proctree"
)

// Execution is a stretch of a [Instance] sandbox's work that has limits and a result of its own: a command,
// or one script in a shell.
type Execution struct {
	lasting *Instance
	// run is the sandbox as if it had been set up for this alone.
	run      sandbox
	resident bool
	// deletesOnly: its process started while the box was past --disk.
	deletesOnly bool
	started     time.Time
	refusals    refusals
	// These are the sandbox's counts at the start.
	memoryKills, refusedForks int64
	cancelDeadline            func()
	finished                  chan struct{}
	// cpuTime measures it, if it is a script.
	cpuTime func() time.Duration
	// top returns the process beneath which the span's are. The trees of spared are there too, but not the span's.
	top    func() int
	spared []int

	mutex sync.Mutex
	kill  func()
	// cause is why lockrun ended it.
	cause ending
	// killer says who killed it, if that was no limit.
	killer string
}

func (l *Instance) newExecution(c Command) *Execution {
	p := &Execution{lasting: l, run: *l.s, resident: c.Resident, started: time.Now(), cancelDeadline: func() {}, finished: make(chan struct{})}
	p.run.command, p.run.policy.Timeout, p.run.policy.CPUTime, p.run.say = c.Args, c.Timeout, c.CPUTime, c.Say
	if c.Say == nil {
		p.run.say = nil
	}
	p.memoryKills, p.refusedForks = l.watcher.memoryKills(), l.s.limits.group.RefusedForks()
	p.followHost()
	return p
}

// begin starts the clock. kill ends the span's processes, and top returns the one beneath which they are.
func (p *Execution) begin(kill func(), top func() int) error {
	l, limits := p.lasting, p.run.policy
	if limits.CPUTime > 0 && l.s.policy.CPUTime == 0 {
		if limits.Strict {
			return errors.New("refused by --strict: " + cpuTimeInBox)
		}
		p.run.say.Emit(event.Line("degraded: " + cpuTimeInBox))
		p.run.result.Degraded = append(slices.Clip(p.run.result.Degraded), cpuTimeInBox)
	}
	p.kill, p.top = sync.OnceFunc(kill), top
	l.mutex.Lock()
	l.spans[p] = true
	reported := l.reported
	l.reported = false
	l.mutex.Unlock()
	if reported {
		l.s.forgetRefusals()
	}
	l.watcher.wake()
	p.cancelDeadline = l.Clock.After(limits.Timeout, func() { p.end(ending{timedOut: true}) })
	if limits.CPUTime > 0 {
		go p.watchCPUTime(cpuTimeFromNow(top()))
	}
	return nil
}

const cpuTimeInBox = "a box's commands share a cgroup, so --cpu-time is held for each by sampling"

func cpuTimeFromNow(top int) func() time.Duration {
	before := proctree.Beneath(top).CPUTime()
	return func() time.Duration { return max(proctree.Beneath(top).CPUTime()-before, 0) }
}

func (p *Execution) watchCPUTime(used func() time.Duration) {
	for left := p.run.policy.CPUTime; left > 0; left = p.run.policy.CPUTime - used() {
		select {
		case <-p.finished:
			return
		case <-time.After(timeToUse(left)):
		}
	}
	p.end(ending{outOfCPUTime: true})
}

// Script begins the span of one script that a running shell is about to be given. Killing it kills the
// shell and what it starts from now on, and spares what earlier scripts left running.
func (r *Running) Script(c Command) (*Execution, error) {
	supervisor := r.supervisor.Pid()
	if !r.IsAlive() {
		return nil, errors.New("the shell has ended")
	}
	earlier := proctree.Beneath(supervisor).Pids
	p := r.lasting.newExecution(c)
	p.deletesOnly = r.deletesOnly
	p.takeObstaclesOf(r)
	p.cpuTime = cpuTimeFromNow(supervisor)
	shell := r.supervisor.CommandPid()
	p.spared = slices.DeleteFunc(slices.Clone(earlier), func(pid int) bool { return pid == shell })
	return p, p.begin(func() { r.supervisor.KillSparing(earlier) }, func() int { return supervisor })
}

// Kill ends the span's processes.
func (p *Execution) Kill() { p.end(ending{}) }

// Blame notes why the span is about to be killed, as words that follow "the command was killed". The first note counts.
func (p *Execution) Blame(killer string) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.killer = cmp.Or(p.killer, killer)
}

// Blame is [Execution.Blame] for all that run.
func (l *Instance) Blame(killer string) {
	for _, p := range l.running() {
		p.Blame(killer)
	}
}

// BlameLoss has the result say so, should the command die with its supervisor.
func (r *Running) BlameLoss() {
	r.supervisor.OnLoss = func() { r.Blame("when another process killed its supervisor, or the whole box") }
}

func (p *Execution) end(cause ending) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	select {
	case <-p.finished:
	default:
		if p.cause.status == 0 {
			p.cause, p.cause.status = cause, killed
		}
		p.kill()
	}
}

// close returns why lockrun ended the span, with a status of zero if it did not.
func (p *Execution) close() ending {
	p.cancelDeadline()
	p.mutex.Lock()
	close(p.finished)
	p.mutex.Unlock()
	p.lasting.mutex.Lock()
	delete(p.lasting.spans, p)
	p.lasting.mutex.Unlock()
	p.run.result.WallMillis, p.run.result.Refused = millis(time.Since(p.started)), p.refusals.all()
	return p.cause
}

// Finished is closed by [Execution.Finish].
func (p *Execution) Finished() <-chan struct{} { return p.finished }

// WasKilled reports, after [Execution.Finish], whether lockrun ended it.
func (p *Execution) WasKilled() bool { return p.cause.status != 0 }

// Finish returns the result of a span that ended with this status.
func (p *Execution) Finish(status unix.WaitStatus) Result {
	p.lasting.checkCovers()
	l, ended := p.lasting, p.close()
	ended.status = status
	if p.cpuTime != nil {
		p.run.result.CPUMillis = millis(p.cpuTime())
	}
	p.mutex.Lock()
	killer := p.killer
	p.mutex.Unlock()
	// A shell may outlive its command for a moment, and pass the status on.
	wasKilled := status == killed || status.ExitStatus() == exitSignalBase+int(unix.SIGKILL)
	if killer != "" && wasKilled && ended == (ending{status: status}) && l.watcher.memoryKills() == p.memoryKills {
		p.run.result.setKilled("the command was killed " + killer)
		p.run.say.Emit(event.Line(p.run.result.Explanation))
		p.reportLapses()
		return p.run.result
	}
	if status != 0 {
		ended.outOfMemory = l.watcher.memoryKills() > p.memoryKills
		ended.byOuterLimit = ended.outOfMemory && l.s.limits.group.Held.Memory && !l.s.limits.group.ReachedMemoryLimit()
		ended.outOfPids = ended.outOfPids || l.s.limits.group.RefusedForks() > p.refusedForks || l.watcher.isAtRlimit()
	}
	ended.outOfDisk = ended.outOfDisk || p.filledDisk(status)
	p.run.conclude(ended)
	p.reportLapses()
	return p.run.result
}

// fail returns the result of a command that never ran.
func (p *Execution) fail(err error) Result {
	if ended := p.close(); ended.timedOut {
		p.run.conclude(ended)
		return p.run.result
	}
	if errors.Is(err, unix.EAGAIN) {
		err = fmt.Errorf("%w: the box has reached its cap of %d processes and threads (--pids)", err, p.run.policy.Pids)
	}
	p.run.result.Enforced = newResult().Enforced
	p.run.fail(err)
	return p.run.result
}

func (l *Instance) running() (spans []*Execution) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	for p := range l.spans {
		spans = append(spans, p)
	}
	return spans
}

// noteRefusal tells every span: the gate does not know whose connection it was.
func (l *Instance) noteRefusal(refusal gate.Refusal) {
	l.mutex.Lock()
	l.reported = true
	l.mutex.Unlock()
	for _, p := range l.running() {
		if p.refusals.add(refusal) {
			p.run.say.Emit(event.Line(refusal.String()))
		}
	}
}

func (l *Instance) noteUnreachable(line string) {
	l.mutex.Lock()
	l.reported = true
	l.mutex.Unlock()
	for _, p := range l.running() {
		p.run.say.Emit(event.Line(line))
	}
}
