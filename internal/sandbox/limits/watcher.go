package limits

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/lockrun/lockrun/internal/cgroups"
	"github.com/lockrun/lockrun/internal/sys/proctree"
)

// Processes are those of a running sandbox.
type Processes interface {
	// Pid returns the process beneath which all the others live, or 0 once it is gone.
	Pid() int
	// IsEmpty reports whether only lockrun's own processes are left.
	IsEmpty() bool
	// ReviveSupervisors continues those that a command has stopped.
	ReviveSupervisors()
}

// ScratchUsage is the state of the tmpfs that holds a sandbox's private space, if it has one.
type ScratchUsage struct {
	// Memory is how much of it counts against the memory limit.
	Memory int64
	Full   bool
}

// Target is the sandbox that a [Watcher] samples.
type Target struct {
	Processes
	Scratch func() ScratchUsage
	// StoreSize walks the part of the private space that is on the host's disk.
	StoreSize func() (int64, error)
	// Exceeded must kill every command, since a sample cannot tell which one is to blame.
	Exceeded func(Set)
}

// Watcher enforces, by sampling, the limits that nothing else does. It sleeps while the sandbox is empty
// or paused, and samples only after one of its processes has run. If no limit needs it, it never starts.
type Watcher struct {
	limits  *Limits
	target  Target
	freezer freezer
	// disk is nil unless the private space is on the host's disk.
	disk          *diskGauge
	enforcingDisk sync.Mutex
	wasActive     chan struct{}

	// idle is nil if the watcher has not started.
	idle           *proctree.IdleWatch
	woken, stopped chan struct{}
	workers        sync.WaitGroup
	// waking keeps a sample that found the sandbox empty from undoing a wake-up that came meanwhile.
	waking sync.Mutex
	paused atomic.Bool
	// reviving is set while a call of ReviveSupervisors is pending.
	reviving atomic.Bool

	// treeWalk is the last listing of the processes.
	treeWalk timing
	// sawMaxPids is set if a sample found a single run at its RLIMIT_NPROC.
	sawMaxPids atomic.Bool
	// endedCPUTime is that of a box's commands that have ended.
	endedCPUTime atomic.Int64
}

// Watch returns the watcher of a sandbox that has been set up. It takes no sample before [Watcher.Wake].
func (l *Limits) Watch(target Target) *Watcher {
	w := &Watcher{limits: l, target: target, woken: make(chan struct{}, 1), stopped: make(chan struct{}), wasActive: make(chan struct{}, 1)}
	w.freezer.group, w.freezer.top = l.group, target.Pid
	if !l.config.IsBox { // nothing would thaw its cgroup if lockrun were killed
		w.freezer.group = &cgroups.Group{}
	}
	if l.samplesDisk() {
		w.disk = newDiskGauge(l.config.StoreDir, l.Policy().Disk, target.StoreSize, target.Pid, w.freezer.hold)
		w.workers.Go(w.checkEstimate)
	}
	if w.sampleInterval() > 0 {
		w.idle = proctree.NewIdleWatch()
		w.workers.Go(w.run)
	}
	return w
}

// Wake is called once a process has been put in the sandbox, and before it does any work.
func (w *Watcher) Wake() {
	if w.idle == nil {
		return
	}
	w.waking.Lock()
	defer w.waking.Unlock()
	w.disk.setEmpty(false)
	select {
	case w.woken <- struct{}{}:
		w.idle.Interrupt()
	default:
	}
}

// Pause freezes the sandbox, which then needs no watching.
func (w *Watcher) Pause() (resume func() error, err error) {
	release, err := w.freezer.hold()
	if err != nil {
		return nil, err
	}
	w.paused.Store(true)
	w.Wake()
	return func() error {
		err := release()
		w.paused.Store(err != nil)
		w.Wake()
		return err
	}, nil
}

// WithoutThaw does work that may stop the processes, and keeps the end of a walk from continuing them meanwhile.
func (w *Watcher) WithoutThaw(work func()) {
	w.freezer.mutex.Lock()
	defer w.freezer.mutex.Unlock()
	work()
}

// Stop returns once no sample is being taken. What the watcher has found can still be asked for. A nil one needs no stopping.
func (w *Watcher) Stop() {
	if w == nil || w.idle == nil {
		return
	}
	close(w.stopped)
	w.idle.Interrupt()
	w.workers.Wait()
	w.idle.Close()
}

func (w *Watcher) run() {
	firstSampleDelay := fastInterval / 2
	if w.limits.config.IsBox {
		firstSampleDelay = fastInterval // most of its commands are over by then, and cost no sample
		w.IsOverDisk()                  // the first walk need not wait for the first command
	}
	for {
		select {
		case <-w.stopped:
			return
		case <-w.woken:
		}
		w.waking.Lock()
		w.idle.ClearInterrupt()
		w.waking.Unlock()
		if !w.sleep(firstSampleDelay) {
			return
		}
		for !w.paused.Load() {
			next, empty := w.sample()
			if empty || len(w.woken) > 0 || !w.awaitSample(next) {
				break
			}
		}
	}
}

// awaitSample returns false if it is interrupted before the next sample is due.
func (w *Watcher) awaitSample(next schedule) bool {
	if !next.evenIfIdle {
		return w.idle.Await(next.interval, next.room)
	}
	return w.sleep(next.interval)
}

// sleep returns false if the watcher is stopped first.
func (w *Watcher) sleep(duration time.Duration) bool {
	select {
	case <-w.stopped:
		return false
	case <-time.After(duration):
		return true
	}
}

// ReachedSince is [Limits.ReachedSince] for a command that has just ended. It also finds RLIMIT_NPROC
// used up, although a fork which that refuses leaves no trace.
func (w *Watcher) ReachedSince(mark Mark) Set {
	reached := w.limits.ReachedSince(mark)
	// The command that has ended has given up its own place.
	isFull := func() bool { return proctree.Beneath(w.target.Pid()).Threads() >= max(w.limits.MaxPids()-1, 2) }
	if !w.limits.pidsByRlimit() {
		return reached
	}
	for range 2 { // one sample can miss the orphans, as they move from the command's supervisor
		if w.sawMaxPids.Load() || w.target.Pid() != 0 && isFull() {
			return reached | Pids
		}
	}
	return reached
}
