package limits

import (
	"math"
	"time"

	"github.com/lockrun/lockrun/internal/sys/proctree"
)

// The intervals between samples.
const (
	// fastInterval is for the limits that the user has asked for.
	fastInterval = 20 * time.Millisecond
	// backstopInterval is for the default cap on processes.
	backstopInterval = 50 * time.Millisecond
	diskInterval     = 50 * time.Millisecond
	// hintInterval is for RLIMIT_NPROC, which is sampled only to tell the user that it was reached.
	hintInterval = 100 * time.Millisecond
	// reviveInterval is how long a command can keep its supervisor stopped.
	reviveInterval = 500 * time.Millisecond
)

// schedule says when the next sample is due: after interval, or later if the sandbox sleeps.
type schedule struct {
	interval   time.Duration
	room       proctree.Headroom
	evenIfIdle bool
}

func newSchedule(interval time.Duration) schedule {
	return schedule{interval: interval, room: proctree.Headroom{Memory: proctree.Unlimited, Threads: proctree.Unlimited, Time: math.MaxInt64}}
}

// sampleInterval returns the longest time between two samples of a busy sandbox, or 0 if it needs none.
func (w *Watcher) sampleInterval() time.Duration {
	l, isSingleRun := w.limits, !w.limits.config.IsBox
	switch {
	case l.samplesMemory(), isSingleRun && (l.samplesCPUTime() || l.samplesPids() && l.pidsAsked()):
		return fastInterval
	case l.samplesPids():
		return backstopInterval
	case l.samplesDisk():
		return diskInterval
	case l.pidsByRlimit():
		return hintInterval
	}
	return 0
}

// sample checks each limit once.
func (w *Watcher) sample() (next schedule, empty bool) {
	l, isSingleRun := w.limits, !w.limits.config.IsBox
	if empty = w.target.IsEmpty(); empty {
		w.noteEmpty()
	}
	next = newSchedule(w.sampleInterval())
	needsTree := l.samplesMemory() || l.samplesPids() || isSingleRun && l.samplesCPUTime()
	tree := w.listProcesses(needsTree)
	if isSingleRun && needsTree {
		l.peakCPUTime = max(l.peakCPUTime, tree.CPUTime())
	}
	if isSingleRun && l.pidsByRlimit() && tree.Threads() >= l.MaxPids() {
		w.sawMaxPids.Store(true)
	}
	if l.samplesPids() {
		next.room.Threads = w.enforcePids(tree)
	}
	if l.samplesMemory() {
		next.room.Memory = w.enforceMemory(tree)
	}
	if w.disk != nil {
		w.disk.watch()
		w.enforceDisk()
		w.disk.hasten(&next)
		if !empty {
			w.noteActivity()
		}
	}
	if !empty && !isSingleRun {
		w.reviveSoon()
	}
	return next, empty
}

// listProcesses also tells the idle watch whom to wait for. If no limit needs the list, making it may
// take only a fiftieth of the time, and the calls in between return an empty tree.
func (w *Watcher) listProcesses(needed bool) proctree.Tree {
	if !needed && !w.treeWalk.isDue(50) {
		return proctree.Tree{}
	}
	start := time.Now()
	defer func() { w.treeWalk = timingSince(start) }()
	return w.idle.Beneath(w.target.Pid())
}

// enforcePids returns how many more threads the sandbox may have.
func (w *Watcher) enforcePids(tree proctree.Tree) (left int64) {
	allowed := w.limits.MaxPids()
	if w.limits.config.IsBox { // its tree has some of lockrun's own processes
		allowed = w.limits.maxPidsWithOurs()
	}
	if left = allowed - tree.Threads(); left < 0 {
		w.target.Exceeded(Pids)
	}
	return left
}

// enforceMemory returns how much more memory the sandbox may take. Past the limit, a single run
// is ended, and a box loses its largest process, as it would to the kernel.
func (w *Watcher) enforceMemory(tree proctree.Tree) (left int64) {
	limit, used := w.limits.Policy().Memory, w.target.Scratch().Memory
	if limit == 0 { // it has just been lifted
		return proctree.Unlimited
	}
	used += tree.Memory(limit - used)
	w.limits.peakMemory = max(w.limits.peakMemory, used)
	switch {
	case used <= limit:
	case !w.limits.config.IsBox:
		w.limits.sampledKills.Add(1)
		w.target.Exceeded(Memory)
	default:
		if pid := tree.Largest(); pid != 0 {
			w.limits.sampledKills.Add(1)
			proctree.Kill(func() []int { return []int{pid} })
		}
	}
	return max(limit-used, 0)
}

func (w *Watcher) noteEmpty() {
	w.waking.Lock()
	defer w.waking.Unlock()
	w.disk.setEmpty(len(w.woken) == 0)
}

// reviveSoon does not depend on a later sample, which a sandbox that has gone to sleep never gets.
func (w *Watcher) reviveSoon() {
	if !w.reviving.Swap(true) {
		time.AfterFunc(reviveInterval, func() {
			w.reviving.Store(false)
			w.freezer.unlessFrozen(w.target.ReviveSupervisors)
		})
	}
}
