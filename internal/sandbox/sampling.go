package sandbox

import (
	"cmp"
	"math"
	"runtime"
	"time"

	"github.com/lockrun/lockrun/internal/sys/proctree"
)

// pace says when the next sample is due: after interval, or later if the sandbox sleeps.
type pace struct {
	interval   time.Duration
	room       proctree.Headroom
	evenIfIdle bool
}

func newPace(interval time.Duration) pace {
	return pace{interval: interval, room: proctree.Headroom{Memory: proctree.Unlimited, Threads: proctree.Unlimited, Time: math.MaxInt64}}
}

// sampleTree returns the sandbox's processes, and notes them for [limits.awaitSample]. If no limit needs
// them, listing them may take only a fiftieth of the time, and the calls in between return an empty tree.
func (l *limits) sampleTree(top int, needed bool) proctree.Tree {
	if l.idle == nil {
		l.idle = proctree.NewIdleWatch()
	}
	if !needed && !l.treeWalk.isDue(50) {
		return proctree.Tree{}
	}
	start := time.Now()
	defer func() { l.treeWalk = timingSince(start) }()
	return l.idle.Beneath(top)
}

// awaitSample returns false if it is interrupted before the next sample is due.
func (l *limits) awaitSample(next pace) bool {
	if next.evenIfIdle {
		time.Sleep(next.interval)
		return true
	}
	return l.idle.Await(next.interval, next.room)
}

// checkLimits samples a single run. It returns the limit that has been passed, if any, or else a
// channel that is ready when the next sample is due.
func (s *sandbox) checkLimits(initPid int) (passed ending, due <-chan time.Time) {
	passed, next := s.sampleLimits(initPid)
	if passed != (ending{}) {
		return passed, nil
	}
	ready, limits := make(chan time.Time, 1), s.limits
	go func() {
		if limits.awaitSample(next) {
			ready <- time.Now()
		}
	}()
	return passed, ready
}

func (s *sandbox) sampleLimits(initPid int) (passed ending, next pace) {
	l := s.limits
	var cpuTime time.Duration
	tree := l.sampleTree(initPid, l.samples())
	next = newPace(0)
	if l.watchesRlimit() {
		l.sawPidsCap = l.sawPidsCap || tree.Threads() >= l.pids
		next.interval = hintInterval
	}
	if l.samples() {
		next.interval = sampleInterval
		if !l.samplesMemory() && !l.samplesCPUTime() && !l.pidsAsked() {
			next.interval = backstopInterval
		}
		cpuTime = tree.CPUTime()
		l.sampledCPUTime = max(l.sampledCPUTime, cpuTime)
	}
	if l.samplesPids() {
		next.room.Threads = l.pids - tree.Threads()
		passed.outOfPids = next.room.Threads < 0
	}
	if l.samplesMemory() {
		used := s.isolation.usage().memory
		used += tree.Memory(l.policy.Memory - used)
		l.peakMemory = max(l.peakMemory, used)
		next.room.Memory = l.policy.Memory - used
		passed.outOfMemory = next.room.Memory < 0
	}
	if l.samplesDisk {
		disk := s.gaugeDisk(initPid)
		disk.watch()
		passed.outOfDisk = disk.hasGrownPastLimit()
		disk.hasten(&next)
		next.interval = min(cmp.Or(next.interval, diskInterval), diskInterval)
	}
	if l.policy.CPUTime == 0 {
		return passed, next
	}
	if l.group.Held.CPUTime {
		cpuTime = l.group.CPUTime()
	}
	left := l.policy.CPUTime - cpuTime
	passed.outOfCPUTime = left <= 0
	next.interval = min(timeToUse(left), cmp.Or(next.interval, time.Second))
	next.room.Time = min(next.room.Time, timeToUse(left))
	return passed, next
}

// timeToUse returns how long a sandbox takes at least to use some CPU time. The command can widen its
// affinity, so this allows for more processors than lockrun has.
func timeToUse(cpuTime time.Duration) time.Duration {
	return max(cpuTime/time.Duration(2*runtime.NumCPU()), sampleInterval/2)
}
