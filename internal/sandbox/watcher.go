package sandbox

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/lockrun/lockrun/internal/sandbox/broker"
	"github.com/lockrun/lockrun/internal/sys/proctree"
)

// reviveInterval is how long a command can keep its supervisor stopped.
const reviveInterval = 500 * time.Millisecond

// watcher holds, by sampling, those of a lasting sandbox's limits that no cgroup does. It sleeps
// while the sandbox is empty or paused, and samples only after one of its processes has run.
type watcher struct {
	lasting        *Instance
	disk           *diskGauge
	freezer        freezer
	holdingDisk    sync.Mutex
	kills          atomic.Int64
	paused         atomic.Bool
	woken, stopped chan struct{}
	done           chan struct{}
	// brokers answer fallocate for the commands that have no other broker.
	brokers broker.Group
	// waking keeps a sample that found the sandbox empty from undoing a wake-up that came meanwhile.
	waking sync.Mutex
	// reviving is set while a call to continue stopped supervisors is pending.
	reviving atomic.Bool
}

func startWatcher(l *Instance) *watcher {
	w := &watcher{lasting: l, woken: make(chan struct{}, 1), stopped: make(chan struct{}), done: make(chan struct{})}
	limits := l.s.limits
	w.freezer.group, w.freezer.top = limits.group, l.zygote.Pid
	w.disk = l.s.newDiskGauge(l.zygote.Pid, w.freezer.hold)
	limits.disk, limits.idle = w.disk, proctree.NewIdleWatch()
	go w.run()
	return w
}

// wake is called once a process has been put in the sandbox, and before it does any work.
func (w *watcher) wake() {
	w.waking.Lock()
	defer w.waking.Unlock()
	w.disk.setEmpty(false)
	select {
	case w.woken <- struct{}{}:
		w.lasting.s.limits.idle.Interrupt()
	default:
	}
}

// pause freezes the sandbox, which then needs no watching.
func (w *watcher) pause() (resume func() error, err error) {
	release, err := w.freezer.hold()
	if err != nil {
		return nil, err
	}
	w.paused.Store(true)
	w.wake()
	return func() error {
		err := release()
		w.paused.Store(err != nil)
		w.wake()
		return err
	}, nil
}

func (w *watcher) stop() {
	close(w.stopped)
	w.lasting.s.limits.idle.Interrupt()
	<-w.done
	w.brokers.Stop()
}

// memoryKills counts the processes that were killed for memory, by the kernel or the watcher.
func (w *watcher) memoryKills() int64 { return w.kills.Load() + w.lasting.s.limits.group.MemoryKills() }

// isAtRlimit reports whether a command that has just ended leaves RLIMIT_NPROC used up, but for its own place.
func (w *watcher) isAtRlimit() bool {
	limits := w.lasting.s.limits
	isFull := func() bool { return proctree.Beneath(w.lasting.zygote.Pid()).Threads() >= max(limits.pids-1, 2) }
	if !limits.watchesRlimit() {
		return false
	}
	first := isFull() // one look can miss the orphans, as they move from the command's supervisor
	return first || isFull()
}

func (w *watcher) run() {
	defer close(w.done)
	w.settleDisk() // the first walk need not wait for the first command
	idle := w.lasting.s.limits.idle
	for {
		select {
		case <-w.stopped:
			return
		case <-w.woken:
		}
		w.waking.Lock()
		idle.ClearInterrupt()
		w.waking.Unlock()
		select {
		case <-w.stopped:
			return
		case <-time.After(sampleInterval):
		}
		for !w.paused.Load() {
			next, empty := w.sample()
			if empty || len(w.woken) > 0 || !w.lasting.s.limits.awaitSample(next) {
				break
			}
		}
	}
}

func (w *watcher) sample() (next pace, empty bool) {
	l, limits := w.lasting, w.lasting.s.limits
	if empty = l.zygote.IsEmpty(); empty {
		w.noteEmpty()
	}
	tree := limits.sampleTree(l.zygote.Pid(), limits.samplesMemory() || limits.samplesPids())
	next = newPace(backstopInterval)
	if limits.samplesPids() {
		if next.room.Threads = limits.pidsWithInit() - tree.Threads(); next.room.Threads < 0 {
			w.killAll(ending{outOfPids: true})
		}
	}
	if limits.samplesMemory() {
		next.interval, next.room.Memory = sampleInterval, w.holdMemory(tree)
	}
	w.disk.watch()
	w.holdDisk()
	w.disk.hasten(&next)
	if !empty {
		w.reviveSoon()
	}
	return next, empty
}

func (w *watcher) noteEmpty() {
	w.waking.Lock()
	defer w.waking.Unlock()
	w.disk.setEmpty(len(w.woken) == 0)
}

// reviveSoon does not depend on a later sample, which a sandbox that has gone to sleep never gets.
func (w *watcher) reviveSoon() {
	if !w.reviving.Swap(true) {
		time.AfterFunc(reviveInterval, func() {
			w.reviving.Store(false)
			w.freezer.unlessHeld(w.lasting.zygote.ReviveSupervisors)
		})
	}
}

// holdDisk kills every command if a walk has found the box further past its limit.
func (w *watcher) holdDisk() {
	w.holdingDisk.Lock()
	defer w.holdingDisk.Unlock()
	if w.disk.hasGrownPastLimit() {
		w.killAll(ending{outOfDisk: true})
	}
}

// settleDisk reports whether the box is past its limit. A command that starts next is not killed for what came before.
func (w *watcher) settleDisk() bool {
	over := w.disk.isOver()
	w.holdDisk()
	return over
}

// holdMemory kills the largest process, as the kernel would, or else returns how much is left.
func (w *watcher) holdMemory(tree proctree.Tree) (left int64) {
	s := w.lasting.s
	left = s.policy.Memory - s.isolation.usage().memory
	if left -= tree.Memory(left); left < 0 {
		if pid := tree.Largest(); pid != 0 {
			w.kills.Add(1)
			proctree.Kill(func() []int { return []int{pid} })
		}
	}
	return max(left, 0)
}

// killAll ends every command, since a look cannot tell which one is to blame.
func (w *watcher) killAll(cause ending) {
	for _, p := range w.lasting.running() {
		p.end(cause)
	}
	proctree.Kill(w.lasting.zygote.Strays)
}
