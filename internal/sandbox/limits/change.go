package limits

import (
	"errors"
	"fmt"
	"time"

	"github.com/docker/go-units"

	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/sys/bytesize"
	"github.com/lockrun/lockrun/internal/sys/proctree"
)

// This file has what only a box needs: its limits can be changed, and its use of them read, while it runs.

// Change gives a box the limits of another policy. It first shows accept how they would be enforced.
// If that or anything else fails, the limits stay as they were. Only one call may run at a time.
func (w *Watcher) Change(p policy.Policy, accept func(next *Limits) error) error {
	l := w.limits
	next := &Limits{config: l.config, group: new(*l.group), maxPids: l.maxPids, rlimitWorks: l.rlimitWorks}
	if next.config.Policy = p; p.Pids != l.config.Policy.Pids {
		next.maxPids = roomForPids(p.Pids)
	}
	if err := w.checkUseIsWithin(next); err != nil {
		return err
	}
	err := next.group.Change(next.groupLimits())
	if err == nil && p.CPUs > 0 && !next.group.Enforced.CPUs {
		err = errors.New("--cpus needs a cgroup with the cpu controller, and the box was started without one")
	}
	if err == nil {
		err = accept(next)
	}
	if err != nil {
		return errors.Join(err, next.group.Change(l.groupLimits()))
	}
	l.changing.Lock()
	l.config.Policy, l.maxPids, l.group.Enforced = p, next.maxPids, next.group.Enforced
	l.changing.Unlock()
	w.disk.setLimit(p.Disk)
	w.Wake()
	return nil
}

// checkUseIsWithin refuses a lower limit that could be met only by killing processes.
func (w *Watcher) checkUseIsWithin(next *Limits) error {
	tree, now, wanted := proctree.Beneath(w.target.Pid()), w.limits.Policy(), next.Policy()
	if wanted.Memory > 0 && wanted.Memory != now.Memory {
		if used := w.memoryInUse(tree); used > wanted.Memory {
			return fmt.Errorf("--memory %s: the box is using %s; end some of its processes first", bytesize.Format(wanted.Memory), units.BytesSize(float64(used)))
		}
	}
	if wanted.Pids < now.Pids && tree.Threads() > next.maxPidsWithOurs() {
		return fmt.Errorf("--pids %d: the box has %d processes and threads; end some of them first", wanted.Pids, tree.Threads())
	}
	return nil
}

func (w *Watcher) memoryInUse(tree proctree.Tree) int64 {
	if used, counted := w.limits.group.Memory(); counted {
		return used
	}
	return tree.Memory(0) + w.target.Scratch().Memory
}

// MemoryInUse returns what counts against --memory, apart from the page cache.
func (w *Watcher) MemoryInUse() int64 { return w.memoryInUse(proctree.Beneath(w.target.Pid())) }

// CPUTimeInAll returns the CPU time that a box has used since it started. Without a cgroup, that
// lacks the time of the processes that have ended with no command to wait for them.
func (w *Watcher) CPUTimeInAll() time.Duration {
	if w.limits.enforced().CPUTime {
		return w.limits.group.CPUTime()
	}
	return time.Duration(w.endedCPUTime.Load()) + proctree.Beneath(w.target.Pid()).CPUTime()
}

// AddCPUTime counts that of a command that has ended, which /proc no longer shows.
func (w *Watcher) AddCPUTime(used time.Duration) { w.endedCPUTime.Add(int64(used)) }

// DiskInUse walks the files that count against --disk.
func (w *Watcher) DiskInUse() int64 {
	w.disk.measureIf(func() bool { return true })
	w.disk.mutex.Lock()
	defer w.disk.mutex.Unlock()
	return w.disk.used
}
