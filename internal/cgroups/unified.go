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

// controllers returns the v2 controllers that a child of the cgroup own needs for these limits.
func (l Limits) controllers(own string) (needed []string) {
	memory := l.Memory > 0 || (l.PeakMemory || l.Changeable) && lists(own, "cgroup.controllers", "memory")
	cpu := l.CPUs > 0 || l.Changeable && lists(own, "cgroup.controllers", "cpu")
	for name, wanted := range map[string]bool{"pids": l.Pids > 0, "memory": memory, "cpu": cpu} {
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
	needed := limits.controllers(own)
	parent, preparation := chooseParent(own, needed, limits.AllowSlowSetup, belongsToSystemd, func() (string, preparation) {
		return g.startScope(own, limits.controllers(mountPoint))
	})
	switch {
	case parent == "":
		return nil
	case preparation == enableControllers:
		enable(parent, needed)
	case preparation == vacate:
		if err := g.moveToLeaf(parent, needed); err != nil {
			return err
		}
	}
	g.Dirs[""], g.Undelegated = filepath.Join(parent, g.name), filepath.Base(parent) != g.scopeName() && belongsToSystemd(parent)
	if err := g.makeDirs([]string{g.Dirs[""]}); err != nil {
		return err
	}
	return g.limitUnified(limits)
}

func (g *Group) limitUnified(limits Limits) error {
	dir := g.Dirs[""]
	has := strings.Fields(read(dir, "cgroup.controllers"))
	g.Enforced = Enforced{
		Pids:    limits.Pids > 0 && slices.Contains(has, "pids"),
		Memory:  limits.Memory > 0 && slices.Contains(has, "memory"),
		CPUs:    limits.CPUs > 0 && slices.Contains(has, "cpu"),
		CPUTime: true,
	}
	var errs []error
	if g.Enforced.Pids {
		errs = append(errs, write(dir, "pids.max", limits.Pids))
	}
	if g.Enforced.Memory {
		errs = append(errs, write(dir, "memory.max", limits.Memory))
		if err := write(dir, "memory.swap.max", 0); errors.Is(err, unix.ENOENT) {
			g.Enforced.SwapUncounted = hostHasSwap()
		} else {
			errs = append(errs, err)
		}
	}
	if g.Enforced.CPUs {
		errs = append(errs, write(dir, "cpu.max", fmt.Sprint(int64(limits.CPUs*cpuPeriod), " ", cpuPeriod)))
	}
	return errors.Join(errs...)
}

// preparation is what a cgroup needs before it can give controllers to a child.
type preparation int

const (
	ready preparation = iota
	enableControllers
	// vacate moves lockrun out of the cgroup, and then enables the controllers.
	vacate
)

// chooseParent returns the cgroup in which to make the group, or "". A cgroup that has processes cannot give
// controllers to a child, unless it is the root, and the caller's has at least lockrun. In order of preference:
//
//   - the caller's cgroup, if it is the root, or if lockrun is its only process and can move out;
//   - its parent, if that escapes none of the caller's limits;
//   - a scope from systemd, which comes before the first two where those are systemd's own;
//   - one of the first two, even if it is systemd's or has only some of the controllers.
func chooseParent(own string, needed []string, allowSlow bool, isSystemds func(dir string) bool, newScope func() (string, preparation)) (string, preparation) {
	ownsIt := canManage(own)
	isReady := ownsIt && lists(own, "cgroup.subtree_control", needed...) && !isThreadRoot(own)
	isRoot := ownsIt && !exists(own+"/cgroup.type") // only the root has no type
	switch {
	case (isReady || isRoot) && !isSystemds(own):
		return own, enableUnless(isReady)
	case !allowSlow:
		return "", ready
	}
	alone := ownsIt && read(own, "cgroup.procs") == strconv.Itoa(os.Getpid())
	if alone && lists(own, "cgroup.controllers", needed...) && !isSystemds(own) {
		return own, vacate
	}
	parent := filepath.Dir(own)
	beside := own != mountPoint && canManage(parent) && mayLeave(own, parent)
	parentIsReady := beside && lists(parent, "cgroup.subtree_control", needed...)
	if parentIsReady && !isSystemds(parent) {
		return parent, ready
	}
	switch scope, preparation := newScope(); {
	case scope != "":
		return scope, preparation
	case isReady || isRoot:
		return own, enableUnless(isReady)
	case alone:
		return own, vacate
	case beside:
		return parent, enableUnless(parentIsReady)
	}
	return "", ready
}

func enableUnless(isReady bool) preparation {
	if isReady {
		return ready
	}
	return enableControllers
}

// canManage reports whether the caller may create cgroups in dir and move processes between them.
func canManage(dir string) bool { return writable(dir) && writable(dir+"/cgroup.procs") }

// lists reports whether a cgroup's file names all of the controllers.
func lists(dir, file string, controllers ...string) bool {
	has := strings.Fields(read(dir, file))
	return !slices.ContainsFunc(controllers, func(name string) bool { return !slices.Contains(has, name) })
}

// isThreadRoot recognises a cgroup that has processes and enables only pids or cpu. It can have only threaded children.
func isThreadRoot(dir string) bool { return strings.Contains(read(dir, "cgroup.type"), "threaded") }

// enable enables as many of the controllers as it can. The child's cgroup.controllers shows which.
func enable(dir string, controllers []string) {
	for _, name := range controllers {
		_ = write(dir, "cgroup.subtree_control", "+"+name)
	}
}

// moveToLeaf moves lockrun into a new child of its cgroup, so that the cgroup can enable controllers.
func (g *Group) moveToLeaf(own string, controllers []string) error {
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
