package cgroups

import (
	"errors"

	"golang.org/x/sys/unix"
)

// Change replaces the limits of a group that was made [Limits.Changeable], and sets Enforced anew. After an error it may have some of each.
func (g *Group) Change(limits Limits) error {
	if dir := g.Dirs[""]; dir != "" {
		return errors.Join(
			lift(limits.Memory == 0, dir, "memory.max", "max"), lift(limits.Memory == 0, dir, "memory.swap.max", "max"),
			lift(limits.CPUs == 0, dir, "cpu.max", "max"), g.limitUnified(limits))
	}
	// In v1 the limit on memory must at no moment be above that on memory and swap together.
	memory := g.Dirs["memory"]
	return errors.Join(
		lift(true, memory, "memory.memsw.limit_in_bytes", "-1"), lift(limits.Memory == 0, memory, "memory.limit_in_bytes", "-1"),
		lift(limits.CPUs == 0, g.Dirs["cpu"], "cpu.cfs_quota_us", "-1"), g.limitLegacy(limits))
}

// lift writes the value that means no limit, if that is wanted and the group has the file.
func lift(wanted bool, dir, file, unlimited string) error {
	if !wanted || dir == "" {
		return nil
	}
	if err := write(dir, file, unlimited); !errors.Is(err, unix.ENOENT) {
		return err
	}
	return nil
}

// Memory returns the group's anonymous and shared memory, and whether it counts any. That leaves out the page cache, which the kernel can take back.
func (g *Group) Memory() (bytes int64, counted bool) {
	dir, anonymous, shared := g.Dirs[""], "anon ", "shmem "
	if dir == "" {
		dir, anonymous, shared = g.Dirs["memory"], "total_rss ", "total_shmem "
	}
	if dir == "" || !exists(dir+"/memory.stat") {
		return 0, false
	}
	return readNumber(dir, "memory.stat", anonymous) + readNumber(dir, "memory.stat", shared), true
}
