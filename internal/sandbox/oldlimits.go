package sandbox

import (
	"cmp"
	"runtime"
	"time"

	"github.com/lockrun/lockrun/internal/proctree"
)

func (d *diskGauge) room() int64 { return max(d.roomFor(1), 0) }

func (s *sandbox) storeIsFull(top int) bool {
	size, _ := s.store.size()
	return size+s.deletedFiles(top) > s.policy.Disk
}

// check looks at what the sandbox has used. It returns the limit that has been passed, if any, and
// how long to wait before the next look, or zero if none is needed.
func (l *limits) check(initPid int, scratch func() scratchUsage, storeIsFull func() bool) (passed ending, next time.Duration) {
	var cpuTime time.Duration
	var tree proctree.Tree
	if l.samples() || l.watchesRlimit() {
		tree = proctree.Beneath(initPid)
		l.sawPidsCap = l.sawPidsCap || l.watchesRlimit() && tree.Threads() >= l.pids
		// A look that serves only a hint must cost little, however large the tree.
		next = hintInterval + time.Duration(tree.Threads())*time.Millisecond
	}
	if l.samples() {
		next = sampleInterval
		if !l.samplesMemory() && !l.samplesCPUTime() && !l.pidsAsked() {
			next = backstopInterval
		}
		cpuTime = tree.CPUTime()
		l.sampledCPUTime = max(l.sampledCPUTime, cpuTime)
		passed.outOfPids = l.samplesPids() && tree.Threads() > l.pids
		if l.samplesMemory() {
			used := scratch().memory
			used += tree.Memory(l.policy.Memory - used)
			l.peakMemory = max(l.peakMemory, used)
			passed.outOfMemory = used > l.policy.Memory
		}
	}
	if l.samplesDisk {
		passed.outOfDisk = storeIsFull()
		next = cmp.Or(next, diskInterval)
	}
	if l.policy.CPUTime == 0 {
		return passed, next
	}
	if l.group.Held.CPUTime {
		cpuTime = l.group.CPUTime()
	}
	left := l.policy.CPUTime - cpuTime
	passed.outOfCPUTime = left <= 0
	if !l.samples() {
		// The command can widen its affinity, so this allows for more processors than lockrun has.
		next = min(max(left/time.Duration(2*runtime.NumCPU()), sampleInterval/2), cmp.Or(next, time.Second))
	}
	return passed, next
}
