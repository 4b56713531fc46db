package cgroups

import (
	"errors"
	"path/filepath"
	"slices"

	"github.com/opencontainers/cgroups"
	"golang.org/x/sys/unix"
)

// createLegacy makes a child of the caller's cgroup in each v1 hierarchy that the limits need.
func (g *Group) createLegacy(limits Limits) error {
	own := ownPaths()
	var dirs []string
	for controller, needed := range map[string]bool{
		"pids": limits.Pids > 0, "memory": limits.Memory > 0 || limits.PeakMemory || limits.Changeable, "cpu": limits.CPUs > 0 || limits.Changeable,
		"cpuacct": limits.CPUTime, "freezer": limits.Freezer,
	} {
		if !needed {
			continue
		}
		if parent := ownLegacyDir(controller, own); parent != "" && writable(parent) {
			g.Dirs[controller] = filepath.Join(parent, g.name)
			dirs = append(dirs, g.Dirs[controller])
		}
	}
	slices.Sort(dirs)
	if err := g.makeDirs(slices.Compact(dirs)); err != nil {
		return err
	}
	return g.limitLegacy(limits)
}

func (g *Group) limitLegacy(limits Limits) error {
	g.Enforced = Enforced{
		Pids: g.Dirs["pids"] != "", Memory: g.Dirs["memory"] != "" && limits.Memory > 0,
		CPUs: g.Dirs["cpu"] != "" && limits.CPUs > 0, CPUTime: g.Dirs["cpuacct"] != "",
	}
	var errs []error
	if g.Enforced.Pids {
		errs = append(errs, write(g.Dirs["pids"], "pids.max", limits.Pids))
	}
	if g.Enforced.Memory {
		errs = append(errs, g.limitLegacyMemory(limits.Memory))
	}
	if g.Enforced.CPUs {
		errs = append(errs, write(g.Dirs["cpu"], "cpu.cfs_period_us", cpuPeriod))
		// v1 refuses a quota above the parent's, which is then the stricter limit anyway.
		if err := write(g.Dirs["cpu"], "cpu.cfs_quota_us", int64(limits.CPUs*cpuPeriod)); !errors.Is(err, unix.EINVAL) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

func (g *Group) limitLegacyMemory(limit int64) error {
	dir := g.Dirs["memory"]
	// The OOM killer is turned on, because a cgroup inherits its parent's choice to turn it off.
	if err := errors.Join(write(dir, "memory.limit_in_bytes", limit), write(dir, "memory.oom_control", 0)); err != nil {
		return err
	}
	err := write(dir, "memory.memsw.limit_in_bytes", limit)
	if errors.Is(err, unix.ENOENT) {
		g.Enforced.SwapUncounted = hostHasSwap()
		return write(dir, "memory.swappiness", 0)
	}
	return err
}

// ownLegacyDir returns the caller's cgroup for a v1 controller. It tries the usual place first, because the
// library parses the whole mount table.
func ownLegacyDir(controller string, own map[string]string) string {
	path, mounted := own[controller]
	if !mounted {
		return ""
	}
	top := filepath.Join(mountPoint, controller)
	if real, err := filepath.EvalSymlinks(top); err == nil && exists(filepath.Join(real, path, "tasks")) {
		return filepath.Join(real, path)
	}
	dir, _ := cgroups.GetOwnCgroupPath(controller)
	return dir
}

func (g *Group) legacyNumber(controller, file, key string) int64 {
	if dir := g.Dirs[controller]; dir != "" {
		return readNumber(dir, file, key)
	}
	return 0
}
