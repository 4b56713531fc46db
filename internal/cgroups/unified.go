package cgroups

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

func (l Limits) controllers() (needed []string) {
	for name, wanted := range map[string]bool{"pids": l.Pids > 0, "memory": l.Memory > 0, "cpu": l.CPUs > 0} {
		if wanted {
			needed = append(needed, name)
		}
	}
	return needed
}

func (g *Group) createUnified(limits Limits) error {
	path, found := ownPaths()[""]
	own := filepath.Join(mountPoint, path)
	if !found || strings.HasPrefix(path, "/..") || !exists(own+"/cgroup.procs") {
		return nil
	}
	parent, err := g.findParent(own, limits)
	if parent == "" || err != nil {
		return err
	}
	dir := filepath.Join(parent, g.name)
	g.Dirs[""] = dir
	if err := g.makeDirs([]string{dir}); err != nil {
		return err
	}
	has := strings.Fields(read(dir, "cgroup.controllers"))
	g.Held = Held{
		Pids:    limits.Pids > 0 && slices.Contains(has, "pids"),
		Memory:  limits.Memory > 0 && slices.Contains(has, "memory"),
		CPUs:    limits.CPUs > 0 && slices.Contains(has, "cpu"),
		CPUTime: true,
	}
	var errs []error
	if g.Held.Pids {
		errs = append(errs, write(dir, "pids.max", limits.Pids))
	}
	if g.Held.Memory {
		errs = append(errs, write(dir, "memory.max", limits.Memory))
		if err := write(dir, "memory.swap.max", 0); errors.Is(err, unix.ENOENT) {
			g.Held.SwapEscapes = hostHasSwap()
		} else {
			errs = append(errs, err)
		}
	}
	if g.Held.CPUs {
		errs = append(errs, write(dir, "cpu.max", fmt.Sprint(int64(limits.CPUs*cpuPeriod), " ", cpuPeriod)))
	}
	return errors.Join(errs...)
}

// findParent returns the directory in which to make the group, or "". A cgroup that has processes
// cannot give controllers to a child, and the caller's has at least lockrun. In order of preference:
//
//   - beneath the caller's cgroup, if that is the root, or once lockrun, alone there, has stepped aside;
//   - beside it, if that escapes none of the caller's limits;
//   - in a scope from systemd, likewise.
func (g *Group) findParent(own string, limits Limits) (string, error) {
	needed := limits.controllers()
	if limits.PeakMemory && offers(own, "cgroup.controllers", []string{"memory"}) {
		needed = append(needed, "memory")
	}
	ownsIt := writable(own) && writable(own+"/cgroup.procs")
	if ownsIt && offers(own, "cgroup.subtree_control", needed) && !isThreadRoot(own) {
		return own, nil
	}
	if isRoot := !exists(own + "/cgroup.type"); ownsIt && isRoot {
		enable(own, needed)
		return own, nil
	}
	if !limits.Insist {
		return "", nil
	}
	alone := ownsIt && read(own, "cgroup.procs") == strconv.Itoa(os.Getpid())
	if alone && offers(own, "cgroup.controllers", needed) {
		return own, g.stepAside(own, needed)
	}
	parent := filepath.Dir(own)
	beside := own != mountPoint && writable(parent) && writable(parent+"/cgroup.procs") && mayLeave(own, parent)
	if beside && offers(parent, "cgroup.subtree_control", needed) {
		return parent, nil
	}
	if scope := moveToScope(own, g.name); scope != "" {
		return scope, g.stepAside(scope, needed)
	}
	switch {
	case alone:
		return own, g.stepAside(own, needed)
	case beside:
		enable(parent, needed)
		return parent, nil
	}
	return "", nil
}

func offers(dir, file string, controllers []string) bool {
	has := strings.Fields(read(dir, file))
	return !slices.ContainsFunc(controllers, func(name string) bool { return !slices.Contains(has, name) })
}

// isThreadRoot: a populated cgroup that enables only pids or cpu can have no ordinary child.
func isThreadRoot(dir string) bool { return strings.Contains(read(dir, "cgroup.type"), "threaded") }

// enable gives children the controllers that it can. What they got is read back from the child.
func enable(dir string, controllers []string) {
	for _, name := range controllers {
		_ = write(dir, "cgroup.subtree_control", "+"+name)
	}
}

// stepAside moves lockrun into a leaf of its own, so that its cgroup can give controllers away.
func (g *Group) stepAside(own string, controllers []string) error {
	leaf := filepath.Join(own, g.name+"-supervisor")
	if err := unix.Mkdir(leaf, 0o755); err != nil {
		return fmt.Errorf("create the cgroup %s: %w", leaf, err)
	}
	g.cleanup.prepend(undo{path: leaf})
	if err := write(leaf, "cgroup.procs", 0); err != nil {
		return err
	}
	g.cleanup.prepend(undo{path: own + "/cgroup.procs", value: "0"})
	enable(own, controllers)
	for _, name := range strings.Fields(read(own, "cgroup.subtree_control")) {
		g.cleanup.prepend(undo{path: own + "/cgroup.subtree_control", value: "-" + name})
	}
	return nil
}
