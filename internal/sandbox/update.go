package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/sandbox/identity"
	"github.com/lockrun/lockrun/internal/sandbox/isolation/onhost"
	"github.com/lockrun/lockrun/internal/sandbox/limits"
	"github.com/lockrun/lockrun/internal/sandbox/view"
)

// This file has what `lockrun box update` and `stats` need.

// Repin checks that a box can start with other shares, and returns its [PinnedInputs.Paths] with theirs added.
// dir is its store, and isolation the name of the one that it last had.
func (p PinnedInputs) Repin(old, changed policy.Policy, dir, isolation string) (map[string]string, error) {
	s := &sandbox{}
	s.Policy, s.IsBox, s.Store.Dir = changed, true, dir
	p.restore(s)
	s.accepted = old
	for _, path := range changed.HostPaths() {
		if !slices.Contains(old.HostPaths(), path) && path != changed.Rootfs { // it may have a pin from before it was last removed
			delete(s.pinnedPaths, path)
			delete(s.pinnedPaths, "missing "+path)
		}
	}
	err := s.resolve()
	defer s.Root.Close()
	if err == nil {
		s.View, err = s.buildView(s.CallerVariable)
	}
	if err != nil {
		return nil, err
	}
	// The view accepts the caller's working directory unshared, but the keeper has another.
	isInWorkdir := func(m view.Mount) bool { return hostpath.Within(m.Dest, changed.Workdir) }
	if cwd, _ := unix.Getwd(); s.Root == nil && cwd == changed.Workdir && s.View.Covering(cwd) == nil && !slices.ContainsFunc(s.View.Mounts, isInWorkdir) {
		return nil, fmt.Errorf("the box's commands start in %s, which would no longer be shared", changed.Workdir)
	}
	if isolation == policy.IsolationLandlock {
		err = onhost.CheckShares(&s.Setup)
	}
	return s.pinnedPaths, cmp.Or(err, s.CheckLowers(), s.CheckOverlap(), p.checkIDsStay(old, s))
}

// checkIDsStay refuses shares that would map the box's users to other ids on the host, since its stored files have the present ones.
func (p PinnedInputs) checkIDsStay(old policy.Policy, changed *sandbox) error {
	if changed.Root == nil {
		return nil
	}
	s := &sandbox{}
	s.Policy = old
	p.restore(s)
	if err := s.resolveInputs(); err != nil {
		return err
	}
	was, err := identity.Resolve(s.Policy, changed.Root, true)
	now := changed.User
	if was.HasSpareIDs && changed.Store.HasSwappedIDs() { // as its next start will
		was.StayRootForOverlays()
		now.StayRootForOverlays()
	}
	if err == nil && (!slices.Equal(was.UIDs, now.UIDs) || !slices.Equal(was.GIDs, now.GIDs)) {
		err = errors.New("this box's user is not root, so its first -w or --cow path cannot be added, nor its last one removed: " +
			"that would swap the owners of its files; make a new box")
	}
	return err
}

// CheckLimits returns the error that a start would, if a stopped box's limits cannot be enforced on this host.
func CheckLimits(p policy.Policy, dir, isolation string) error {
	onHost := isolation == policy.IsolationLandlock
	trial := limits.New(limits.Config{Policy: p, IsBox: true, OnHost: onHost, HasPrivateUser: !onHost, StoreDir: dir})
	err := trial.Await()
	if err == nil {
		err = checkEnforcement(p, trial)
	}
	return errors.Join(err, trial.Release())
}

// checkEnforcement refuses limits that are too weak for the rest of a policy.
func checkEnforcement(p policy.Policy, l *limits.Limits) error {
	if weak := l.Weaknesses(); p.Strict && len(weak) > 0 {
		return refusedByStrict(weak...)
	}
	return checkTmpfsIsCounted(p, l)
}

func checkTmpfsIsCounted(p policy.Policy, l *limits.Limits) error {
	if i := slices.IndexFunc(p.Tmpfs, func(t policy.Tmpfs) bool { return t.Size > 0 }); i >= 0 && l.MemoryLacksCgroup() {
		return fmt.Errorf("--tmpfs %s: without a cgroup, --memory cannot count a tmpfs that has a size of its own; leave that out, and --disk limits it", p.Tmpfs[i])
	}
	return nil
}

// ChangeLimits gives the sandbox the limits of another policy, once save has succeeded. After an error, it has
// those that it had. events is told of each weakness that is new. Only one call may run at a time.
func (i *Instance) ChangeLimits(p policy.Policy, save func() error, events event.Sink) error {
	s := i.sandbox
	before, rlimitsBefore := s.Limits.Weaknesses(), s.rlimits()
	err := s.watcher.Change(p, func(next *limits.Limits) error {
		if err := cmp.Or(checkEnforcement(s.Policy, next), checkEnforcement(p, next)); err != nil {
			return err
		}
		return save()
	})
	if err != nil {
		return err
	}
	i.lowerRlimits()
	if s.hasRlimitAbove(rlimitsBefore) {
		s.rlimitRaises.Add(1)
	}
	wasThere := func(weakness event.Event) bool { return slices.Contains(before, weakness) }
	s.mutex.Lock()
	s.weaknesses = append(slices.DeleteFunc(slices.Clone(s.weaknesses), wasThere), s.Limits.Weaknesses()...)
	s.mutex.Unlock()
	if added := slices.DeleteFunc(s.Limits.Weaknesses(), wasThere); len(added) > 0 {
		events.Emit(event.Degraded{Weaknesses: added})
	}
	return nil
}

// rlimits returns those that enforce --pids and --disk on a command that starts now in a box that is not full, by resource.
func (s *sandbox) rlimits() map[int]uint64 {
	process := specs.Process{Rlimits: s.Limits.Rlimits()}
	s.limitWrites(&process, false)
	resources, found := map[string]int{"RLIMIT_NPROC": unix.RLIMIT_NPROC, "RLIMIT_FSIZE": unix.RLIMIT_FSIZE}, map[int]uint64{}
	for _, limit := range process.Rlimits {
		found[resources[limit.Type]] = limit.Hard
	}
	return found
}

func (s *sandbox) hasRlimitAbove(others map[int]uint64) bool {
	for resource, most := range s.rlimits() {
		if most > others[resource] {
			return true
		}
	}
	return false
}

// hasLowerRlimits reports whether an rlimit has been raised since the command started, if only back to what it started with.
func (r *Running) hasLowerRlimits() bool { return r.rlimitRaises != r.sandbox.rlimitRaises.Load() }

// lowerRlimits brings the running processes within the rlimits that a new command gets. Raising theirs would take the host's privileges.
func (i *Instance) lowerRlimits() {
	wanted := i.sandbox.rlimits()
	// A process may fork between the listing and its turn. Once a pass changes nothing, every child inherits the new limits.
	const maxPasses = 100
	for pass, changed := 0, true; changed && pass < maxPasses; pass++ {
		changed = false
		for _, pid := range i.zygote.CommandPids() {
			for resource, most := range wanted {
				var has unix.Rlimit
				if unix.Prlimit(pid, resource, nil, &has) == nil && has.Max > most {
					changed = unix.Prlimit(pid, resource, &unix.Rlimit{Cur: min(has.Cur, most), Max: most}, nil) == nil || changed
				}
			}
		}
	}
}

// Usage is what a box's processes use.
type Usage struct {
	Memory, Disk int64
	Processes    int
	// CPUTime is since the start. CPUs is how many were kept busy during the measurement.
	CPUTime time.Duration
	CPUs    float64
}

// cpuWindow is how long the use of the processors is measured for. Without a cgroup, times come in steps of 10 ms.
const cpuWindow = 200 * time.Millisecond

// Usage measures what the sandbox uses.
func (i *Instance) Usage() Usage {
	watcher := i.sandbox.watcher
	start, before := time.Now(), watcher.CPUTimeInAll()
	usage := Usage{Disk: watcher.DiskInUse(), Processes: len(i.zygote.CommandPids()), Memory: watcher.MemoryInUse(), CPUTime: before}
	if usage.Processes > 0 {
		time.Sleep(cpuWindow - time.Since(start))
		usage.CPUTime = max(watcher.CPUTimeInAll(), before)
		usage.CPUs = float64(usage.CPUTime-before) / float64(time.Since(start))
	}
	return usage
}
