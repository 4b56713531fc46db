package sandbox

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lockrun/lockrun/internal/proctree"
)

// backgroundInterval is for a box in which only leftovers run, and a cgroup holds all but the disk.
const backgroundInterval = 500 * time.Millisecond

// watcher holds, by sampling, those of a lasting sandbox's limits that no cgroup does. It sleeps
// while the sandbox is empty.
type watcher struct {
	revived        time.Time
	lasting        *Lasting
	disk           diskGauge
	holdingDisk    sync.Mutex
	kills          atomic.Int64
	woken, stopped chan struct{}
	done           chan struct{}
}

func startWatcher(l *Lasting) *watcher {
	w := &watcher{lasting: l, woken: make(chan struct{}, 1), stopped: make(chan struct{}), done: make(chan struct{})}
	w.disk.dir, w.disk.limit = l.s.store.dir, l.s.policy.Disk
	w.disk.deleted = func() int64 { return l.s.deletedFiles(l.nursery.Pid()) }
	go w.run()
	return w
}

func (w *watcher) wake() {
	select {
	case w.woken <- struct{}{}:
	default:
	}
}

func (w *watcher) stop() {
	close(w.stopped)
	<-w.done
}

// memoryKills counts the processes that were killed for memory, by the kernel or the watcher.
func (w *watcher) memoryKills() int64 { return w.kills.Load() + w.lasting.s.limits.group.MemoryKills() }

// isAtRlimit reports whether a command that has just ended leaves RLIMIT_NPROC used up, but for its own place.
func (w *watcher) isAtRlimit() bool {
	limits := w.lasting.s.limits
	isFull := func() bool { return proctree.Beneath(w.lasting.nursery.Pid()).Threads() >= max(limits.pids-1, 2) }
	if !limits.watchesRlimit() {
		return false
	}
	first := isFull() // one look can miss the orphans, as they move from the command's supervisor
	return first || isFull()
}

func (w *watcher) run() {
	defer close(w.done)
	w.disk.hasGrownPastLimit() // what it starts with is no command's doing
	var next <-chan time.Time
	for soon := false; ; {
		select {
		case <-w.stopped:
			return
		case <-w.woken:
			if !soon {
				next, soon = time.After(sampleInterval), true
			}
		case <-next:
			next, soon = nil, false
			if wait := w.look(); wait > 0 {
				next, soon = time.After(wait), wait < backgroundInterval
			}
		}
	}
}

// look returns how long to wait before the next look, or zero if the sandbox is empty.
func (w *watcher) look() time.Duration {
	l, limits := w.lasting, w.lasting.s.limits
	empty := l.nursery.IsEmpty()
	w.holdDisk()
	if empty {
		return 0
	}
	if time.Since(w.revived) > backgroundInterval {
		l.nursery.ReviveSupervisors()
		w.revived = time.Now()
	}
	if limits.samplesMemory() || limits.samplesPids() {
		tree := proctree.Beneath(l.nursery.Pid())
		if limits.samplesPids() && tree.Threads() > limits.pidsWithInit() {
			w.killAll(ending{outOfPids: true})
		}
		if limits.samplesMemory() {
			w.holdMemory(tree)
			return sampleInterval
		}
	}
	if slices.ContainsFunc(l.running(), func(p *Span) bool { return !p.resident }) || limits.samplesPids() {
		return backstopInterval
	}
	return backgroundInterval
}

func (w *watcher) holdDisk() {
	w.holdingDisk.Lock()
	defer w.holdingDisk.Unlock()
	if w.disk.hasGrownPastLimit() {
		w.killAll(ending{outOfDisk: true})
	}
}

// settleDisk reports whether the box is at its limit. A command that starts next is not killed for what came before.
func (w *watcher) settleDisk() (over bool) {
	if over = w.disk.isOver(); over {
		w.holdDisk()
	}
	return over
}

// holdMemory kills the largest process, as the kernel would.
func (w *watcher) holdMemory(tree proctree.Tree) {
	s := w.lasting.s
	if left := s.policy.Memory - s.isolation.usage().memory; tree.Memory(left) > left {
		if pid := tree.Largest(); pid != 0 {
			w.kills.Add(1)
			proctree.Kill(func() []int { return []int{pid} })
		}
	}
}

// killAll ends every command, since a look cannot tell which one is to blame.
func (w *watcher) killAll(cause ending) {
	for _, p := range w.lasting.running() {
		p.end(cause)
	}
	proctree.Kill(w.lasting.nursery.Strays)
}
