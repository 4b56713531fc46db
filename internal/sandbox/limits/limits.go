// Package limits enforces a policy's limits on memory, processes, CPU and disk.
//
// [Limits] picks the means: a cgroup where the host has one, then an rlimit, then sampling. A [Watcher] does the
// sampling, for a single run and a box alike, and tells afterwards which limits a command reached.
package limits

import (
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/cgroups"
	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/sys/background"
	"github.com/lockrun/lockrun/internal/sys/kernel"
)

// Config describes the sandbox that is to be limited.
type Config struct {
	Policy policy.Policy
	IsBox  bool
	// OnHost is set for a sandbox without namespaces.
	OnHost bool
	// HasPrivateUser is set if all its processes have one user, whom no process outside has.
	HasPrivateUser bool
	// StoreDir is set if its private space is on the host's disk, where only sampling can bound it.
	StoreDir string
}

// Limits is the means by which one sandbox's limits are enforced.
type Limits struct {
	// changing guards what [Watcher.Change] replaces: config.Policy, group.Enforced and maxPids.
	changing sync.RWMutex
	config   Config
	group    *cgroups.Group
	await    func() error
	// maxPids is the policy's cap, or less where a limit on the caller leaves less.
	maxPids int64
	// rlimitWorks is set if RLIMIT_NPROC counts this sandbox's processes and no others.
	rlimitWorks bool
	// sampledKills counts the processes that the watcher has killed for memory.
	sampledKills atomic.Int64
	// spentCPUTime is the CPU time limit, once it has been reached. The kernel does not report the time of killed orphans.
	spentCPUTime atomic.Int64
	// These are the most that the samples of a single run have shown.
	peakCPUTime time.Duration
	peakMemory  int64
}

// New starts to make the cgroup in the background. Call [Limits.Await] before any other method.
func New(config Config) *Limits {
	// Before Linux 5.14, RLIMIT_NPROC is not counted for each user namespace.
	l := &Limits{config: config, rlimitWorks: config.HasPrivateUser && kernel.IsAtLeast(5, 14)}
	made := background.Start(func() (_ struct{}, err error) {
		l.group, err = l.makeGroup()
		return
	})
	l.await = func() error {
		_, err := made()
		return err
	}
	return l
}

// Await returns once the cgroup is made. It may be called again. The other methods work even after an error.
func (l *Limits) Await() error { return l.await() }

// makeGroup returns a group, if only an empty one, even with an error.
func (l *Limits) makeGroup() (*cgroups.Group, error) {
	p := l.config.Policy
	if l.maxPids = roomForPids(p.Pids); l.maxPids < p.Pids {
		runtime.GOMAXPROCS(min(runtime.GOMAXPROCS(0), 2))
	}
	group, err := cgroups.NewGroup(l.groupLimits())
	if err != nil {
		return &cgroups.Group{}, err
	}
	if p.CPUs > 0 && !group.Enforced.CPUs {
		return group, event.HostError{Err: errors.New("--cpus needs a cgroup with the cpu controller, and the caller has none to give")}
	}
	return group, nil
}

// roomForPids returns as many of the wanted processes and threads as the limits on the caller leave.
func roomForPids(wanted int64) int64 {
	// The Go runtime aborts if it cannot make a thread, so the command must not take the last of the caller's.
	const ownThreads = 16
	return min(wanted, max(cgroups.RoomForPids()-ownThreads, 1))
}

func (l *Limits) groupLimits() cgroups.Limits {
	p, isBox := l.Policy(), l.config.IsBox
	return cgroups.Limits{
		Memory: p.Memory, Pids: l.maxPidsWithOurs(), CPUs: p.CPUs,
		CPUTime: isBox || p.CPUTime > 0 || p.Result != "", PeakMemory: p.Result != "", Freezer: isBox, Changeable: isBox,
		AllowSlowSetup: isBox || p.Memory > 0 || p.CPUs > 0 || p.CPUTime > 0 || l.pidsAsked() || !l.rlimitWorks,
	}
}

// Release removes the cgroup, once the sandbox's processes are gone.
func (l *Limits) Release() error { return l.group.Remove() }

// CgroupDirs returns the cgroup's directory for each controller.
func (l *Limits) CgroupDirs() map[string]string { return l.group.Dirs }

// MaxPids returns how many processes and threads a command may have.
func (l *Limits) MaxPids() int64 {
	l.changing.RLock()
	defer l.changing.RUnlock()
	return l.maxPids
}

// Policy returns the policy whose limits are in force. In a box, that may be a later one than the sandbox was set up with.
func (l *Limits) Policy() policy.Policy {
	l.changing.RLock()
	defer l.changing.RUnlock()
	return l.config.Policy
}

func (l *Limits) enforced() cgroups.Enforced {
	l.changing.RLock()
	defer l.changing.RUnlock()
	return l.group.Enforced
}

// maxPidsWithOurs adds lockrun's own processes in the sandbox, so that the command has all that was asked for.
func (l *Limits) maxPidsWithOurs() int64 {
	switch {
	case l.config.IsBox && l.config.OnHost:
		return l.MaxPids() + 3 // the init, the zygote and a supervisor
	case l.config.IsBox:
		return l.MaxPids() + 2 // the zygote and a supervisor
	}
	return l.MaxPids() + 1 // the init
}

// Rlimits returns the resource limits that the command must take.
func (l *Limits) Rlimits() []specs.POSIXRlimit {
	var own unix.Rlimit
	if !l.pidsByRlimit() || unix.Getrlimit(unix.RLIMIT_NPROC, &own) != nil {
		return nil
	}
	limit := min(uint64(l.maxPidsWithOurs()), own.Cur)
	return []specs.POSIXRlimit{{Type: "RLIMIT_NPROC", Soft: limit, Hard: limit}}
}

// MemoryLacksCgroup reports whether there is a memory limit that no cgroup's files could show to a runtime.
func (l *Limits) MemoryLacksCgroup() bool {
	return l.Policy().Memory > 0 && !l.enforced().Memory
}

// MemoryIsInvisible reports whether there is a memory limit that a runtime cannot find in /sys/fs/cgroup.
func (l *Limits) MemoryIsInvisible() bool { return l.config.OnHost && l.MemoryLacksCgroup() }

// DiskAsked reports whether --disk differs from its default.
func (l *Limits) DiskAsked() bool {
	if l.config.IsBox {
		return l.Policy().Disk != policy.DefaultBoxDisk
	}
	return l.Policy().Disk != policy.DefaultDisk
}

func (l *Limits) pidsAsked() bool    { return l.Policy().Pids != policy.DefaultPids() }
func (l *Limits) pidsByRlimit() bool { return !l.enforced().Pids && l.rlimitWorks }

func (l *Limits) samplesMemory() bool {
	return l.MemoryLacksCgroup() || l.Policy().Memory > 0 && l.enforced().SwapUncounted
}
func (l *Limits) samplesCPUTime() bool {
	return l.Policy().CPUTime > 0 && !l.enforced().CPUTime
}
func (l *Limits) samplesPids() bool { return !l.enforced().Pids && !l.rlimitWorks }
func (l *Limits) samplesDisk() bool { return l.config.StoreDir != "" }

// Method names the weakest means in use for memory, processes and CPU time.
func (l *Limits) Method() string {
	switch {
	case l.samplesMemory() || l.samplesCPUTime() || l.samplesPids():
		return "sampling"
	case l.pidsByRlimit():
		return "rlimit"
	}
	return l.group.Method()
}

// Weaknesses lists the limits that are enforced by weaker means than usual.
func (l *Limits) Weaknesses() (found []event.Event) {
	add := func(option string, cause event.WeakLimitCause) {
		found = append(found, event.WeakLimit{Option: option, Cause: cause})
	}
	switch {
	case l.enforced().SwapUncounted:
		add("memory", event.SwapNotAccounted)
	case l.samplesMemory():
		add("memory", event.NoCgroup)
	}
	switch {
	case l.config.IsBox && l.Policy().CPUTime > 0:
		add("cpu-time", event.CgroupShared)
	case l.samplesCPUTime():
		add("cpu-time", event.NoCgroup)
	}
	if l.samplesDisk() && l.DiskAsked() {
		add("disk", event.SpaceOnHostDisk)
	}
	switch {
	case l.config.OnHost && !l.pidsAsked(): // the default cap is only a backstop, and Method names its means
	case l.samplesPids():
		add("pids", event.NoCgroup)
	case l.pidsByRlimit() && l.pidsAsked():
		add("pids", event.NoCgroupButRlimit)
	}
	if l.group.Undelegated {
		enforced := l.enforced()
		for _, limit := range []struct {
			option string
			atRisk bool
		}{{"memory", enforced.Memory}, {"cpus", enforced.CPUs}, {"pids", enforced.Pids && l.pidsAsked()}} {
			if limit.atRisk {
				add(limit.option, event.CgroupNotDelegated)
			}
		}
	}
	return found
}

// Mark is a reading of the sandbox's counters. The zero value is that of a new sandbox.
type Mark struct {
	time                                    time.Time
	kernelKills, sampledKills, refusedForks int64
}

// Mark reads the counters, for a command that is about to start.
func (l *Limits) Mark() Mark {
	return Mark{time.Now(), l.group.MemoryKills(), l.sampledKills.Load(), l.group.RefusedForks()}
}

// ReachedSince returns the limits for which a process was killed, or a fork refused, since a mark.
func (l *Limits) ReachedSince(mark Mark) (reached Set) {
	switch {
	case l.sampledKills.Load() > mark.sampledKills:
		reached = Memory
	case l.group.MemoryKills() <= mark.kernelKills:
	case l.group.ReachedMemoryLimit():
		reached = Memory
	default:
		reached = Memory | OuterMemory
	}
	if l.group.RefusedForks() > mark.refusedForks {
		reached |= Pids
	}
	return reached
}

// Usage returns what a single run has used, once its watcher has stopped. It takes the cgroup's figures,
// or else the kernel's sums over the processes that were waited for.
func (l *Limits) Usage(waitedFor unix.Rusage) (cpuTime time.Duration, peakMemory int64) {
	if cpuTime = CPUTimeOf(waitedFor); l.enforced().CPUTime {
		cpuTime = l.group.CPUTime()
	}
	if peakMemory = l.group.PeakMemory(); peakMemory == 0 {
		peakMemory = max(waitedFor.Maxrss<<10, l.peakMemory)
	}
	return max(cpuTime, l.peakCPUTime, time.Duration(l.spentCPUTime.Load())), peakMemory
}
