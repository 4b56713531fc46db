package cgroups

import (
	"errors"
	"strings"
	"time"
)

// freezer returns the file that freezes the group, and the values that freeze and thaw it.
func (g *Group) freezer() (dir, file, frozen, thawed string) {
	if dir := g.Dirs[""]; dir != "" {
		return dir, "cgroup.freeze", "1", "0"
	}
	return g.Dirs["freezer"], "freezer.state", "FROZEN", "THAWED"
}

// CanFreeze reports whether the group has a freezer.
func (g *Group) CanFreeze() bool {
	dir, _, _, _ := g.freezer()
	return dir != ""
}

// Freeze returns once no process of the group runs.
func (g *Group) Freeze() error {
	dir, file, frozen, _ := g.freezer()
	for wait := 100 * time.Microsecond; wait < 20*time.Second; wait += wait / 2 {
		// v1 can miss a process that is being forked, so the request is repeated.
		if err := write(dir, file, frozen); err != nil {
			return err
		}
		if read(dir, "freezer.state") == frozen || strings.Contains(read(dir, "cgroup.events"), "frozen 1") {
			return nil
		}
		time.Sleep(wait)
	}
	return errors.Join(errors.New("a process is stuck in the kernel, and cannot be frozen"), g.Thaw())
}

// Thaw lets the group's processes run again.
func (g *Group) Thaw() error {
	dir, file, _, thawed := g.freezer()
	return write(dir, file, thawed)
}
