package limits

import (
	"runtime"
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

// LimitCPUTime calls exceeded once the processes beneath top have used a further limit of CPU time, unless
// cancel is called first. It does not rely on the [Watcher], which a walk of the disk can delay for seconds.
func (l *Limits) LimitCPUTime(limit time.Duration, top int, exceeded func()) (cancel func()) {
	// Only a single run has a cgroup to itself.
	if l.enforced().CPUTime && !l.config.IsBox {
		return watchCPUTime(limit, l.group.CPUTime, exceeded)
	}
	return watchCPUTime(limit, CPUTimeFromNow(top), func() {
		l.spentCPUTime.Store(int64(limit))
		exceeded()
	})
}

// watchCPUTime measures only at the earliest moments that the limit can have been reached.
func watchCPUTime(limit time.Duration, used func() time.Duration, exceeded func()) (cancel func()) {
	cancelled := make(chan struct{})
	go func() {
		for left := limit; left > 0; left = limit - used() {
			select {
			case <-cancelled:
				return
			case <-time.After(max(timeToUse(left), fastInterval/2)):
			}
		}
		exceeded()
	}()
	return func() { close(cancelled) }
}

// timeToUse returns the least time in which a sandbox can use some CPU time. The command can widen its
// affinity, so this allows for more processors than lockrun has.
func timeToUse(cpuTime time.Duration) time.Duration {
	return cpuTime / time.Duration(2*runtime.NumCPU())
}
