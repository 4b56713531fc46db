package limits

import (
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sys/proctree"
)

// CPUTimeOf adds up the user and system time.
func CPUTimeOf(usage unix.Rusage) time.Duration {
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// CPUTimeFromNow returns a meter of the CPU time that the processes beneath top go on to use.
func CPUTimeFromNow(top int) func() time.Duration {
	before := proctree.Beneath(top).CPUTime()
	return func() time.Duration { return max(proctree.Beneath(top).CPUTime()-before, 0) }
}

// LimitCPUTime calls exceeded once the processes beneath top have used a further limit of CPU time,
// unless cancel is called first.
func (w *Watcher) LimitCPUTime(limit time.Duration, top int, exceeded func()) (cancel func()) {
	// Only a single run has a cgroup to itself.
	if group := w.limits.group; group.Enforced.CPUTime && !w.limits.config.IsBox {
		return w.budgets.add(limit, group.CPUTime, exceeded)
	}
	return w.budgets.add(limit, CPUTimeFromNow(top), exceeded)
}

// cpuBudgets are the CPU time limits of the commands that are running.
type cpuBudgets struct{ running sync.Map }

type cpuBudget struct {
	limit    time.Duration
	used     func() time.Duration
	exceeded func()
	// safeUntil is the earliest that it can run out.
	safeUntil time.Time
}

func (all *cpuBudgets) add(limit time.Duration, used func() time.Duration, exceeded func()) (cancel func()) {
	budget := &cpuBudget{limit: limit, used: used, exceeded: exceeded}
	all.running.Store(budget, nil)
	return func() { all.running.Delete(budget) }
}

// enforce measures each budget that may have run out, and brings the next sample forward to suit the others.
func (all *cpuBudgets) enforce(next *schedule) {
	for key := range all.running.Range {
		budget := key.(*cpuBudget)
		if now := time.Now(); !now.Before(budget.safeUntil) {
			left := budget.limit - budget.used()
			if left <= 0 {
				budget.exceeded()
				all.running.Delete(budget)
				continue
			}
			budget.safeUntil = now.Add(timeToUse(left))
		}
		wait := max(time.Until(budget.safeUntil), fastInterval/2)
		next.interval, next.room.Time = min(next.interval, wait), min(next.room.Time, wait)
	}
}

// timeToUse returns the least time in which a sandbox can use some CPU time. The command can widen its
// affinity, so this allows for more processors than lockrun has.
func timeToUse(cpuTime time.Duration) time.Duration {
	return cpuTime / time.Duration(2*runtime.NumCPU())
}
