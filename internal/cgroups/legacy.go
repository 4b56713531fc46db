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
		"pids": limits.Pids > 0, "memory": limits.Memory > 0 || limits.PeakMemory, "cpu": limits.CPUs > 0, "cpuacct": limits.CPUTime,
		"freezer": limits.Freezer,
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
	g.Held = Held{
		Pids: g.Dirs["pids"] != "", Memory: g.Dirs["memory"] != "" && limits.Memory > 0,
		CPUs: g.Dirs["cpu"] != "", CPUTime: g.Dirs["cpuacct"] != "",
	}
	var errs []error
	if g.Held.Pids {
		errs = append(errs, write(g.Dirs["pids"], "pids.max", limits.Pids))
	}
	if g.Held.Memory {
		errs = append(errs, g.limitLegacyMemory(limits.Memory))
	}
	if g.Held.CPUs {
		errs = append(errs, write(g.Dirs["cpu"], "cpu.cfs_period_us", cpuPeriod))
		// v1 refuses a quota above the parent's, which then holds the group to less than was asked.
		if err := write(g.Dirs["cpu"], "cpu.cfs_quota_us", int64(limits.CPUs*cpuPeriod)); !errors.Is(err, unix.EINVAL) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

func (g *Group) limitLegacyMemory(limit int64) error {
	dir := g.Dirs["memory"]
	// A parent that waits instead of killing passes that on.
	if err := errors.Join(write(dir, "memory.limit_in_bytes", limit), write(dir, "memory.oom_control", 0)); err != nil {
		return err
	}
	err := write(dir, "memory.memsw.limit_in_bytes", limit)
	if errors.Is(err, unix.ENOENT) {
		g.Held.SwapEscapes = hostHasSwap()
		return write(dir, "memory.swappiness", 0)
	}
	return err
}

// ownLegacyDir tries the usual place first, since the library's answer costs a parse of the mount table.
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
