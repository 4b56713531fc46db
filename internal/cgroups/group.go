package cgroups

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"time"

	"github.com/opencontainers/cgroups"
)

// cpuPeriod is the scheduler's accounting period for a CPU limit, in microseconds.
const cpuPeriod = 100_000

const namePrefix = "lockrun-"

// Limits is what a direct run asks of its cgroup. Zero is no limit.
type Limits struct {
	Memory, Pids int64
	CPUs         float64
	// CPUTime and PeakMemory ask for accounting.
	CPUTime, PeakMemory bool
	// Freezer asks for a way to freeze the group.
	Freezer bool
	// Insist makes the limits worth more than a cgroup that can be had at once.
	Insist bool
}

// Held says which of the limits a group holds. The caller must hold the rest some other way, or refuse.
type Held struct {
	Memory, Pids, CPUs, CPUTime bool
	// SwapEscapes: memory is limited, but the kernel does not count what is swapped out.
	SwapEscapes bool
}

// Group is a direct run's cgroup.
type Group struct {
	// Dirs are its directories, by controller; "" is the unified hierarchy. Empty if none could be made.
	Dirs map[string]string
	Held Held

	name    string
	freezes bool
	cleanup cleanup
}

// NewGroup makes a cgroup that stays within the caller's own limits, and holds as many of the limits
// as this host lets the caller. It is removed even if lockrun is killed.
func NewGroup(limits Limits) (*Group, error) {
	g := &Group{Dirs: map[string]string{}, freezes: limits.Freezer, name: fmt.Sprintf("%s%d-%04x", namePrefix, os.Getpid(), rand.N(1<<16))}
	create := g.createLegacy
	if cgroups.IsCgroup2UnifiedMode() {
		create = g.createUnified
	}
	if err := create(limits); err != nil {
		return nil, errors.Join(err, g.Remove())
	}
	return g, nil
}

// IsUnified reports whether the host has cgroup v2 alone.
func IsUnified() bool { return cgroups.IsCgroup2UnifiedMode() }

// Remove removes the group, whose processes must be gone.
func (g *Group) Remove() error { return g.cleanup.run() }

// Method names the kind of cgroup, or returns "" if there is none.
func (g *Group) Method() string {
	switch {
	case len(g.Dirs) == 0:
		return ""
	case g.Dirs[""] != "":
		return "cgroup2"
	}
	return "cgroup1"
}

// CPUTime returns the processor time used so far, if the group holds that.
func (g *Group) CPUTime() time.Duration {
	if dir := g.Dirs[""]; dir != "" {
		return time.Duration(readNumber(dir, "cpu.stat", "usage_usec")) * time.Microsecond
	}
	return time.Duration(g.legacyNumber("cpuacct", "cpuacct.usage", ""))
}

// PeakMemory returns the most memory used, or 0 if it is not known.
func (g *Group) PeakMemory() int64 {
	if dir := g.Dirs[""]; dir != "" {
		return readNumber(dir, "memory.peak", "")
	}
	return g.legacyNumber("memory", "memory.max_usage_in_bytes", "")
}

// MemoryKills counts the group's processes that the kernel killed for memory.
func (g *Group) MemoryKills() int64 {
	if dir := g.Dirs[""]; dir != "" {
		return readNumber(dir, "memory.events", "oom_kill ")
	}
	return g.legacyNumber("memory", "memory.oom_control", "oom_kill ")
}

// ReachedMemoryLimit reports whether the group met its own limit, rather than one above it.
func (g *Group) ReachedMemoryLimit() bool {
	if dir := g.Dirs[""]; dir != "" {
		return readNumber(dir, "memory.events", "oom ") > 0
	}
	const largestCharge = 2 << 20 // a huge page
	return g.PeakMemory() >= g.legacyNumber("memory", "memory.limit_in_bytes", "")-largestCharge
}

// RefusedForks counts the forks that failed at a limit.
func (g *Group) RefusedForks() int64 {
	if dir := g.Dirs[""]; dir != "" {
		return readNumber(dir, "pids.events", "max")
	}
	return g.legacyNumber("pids", "pids.events", "max")
}
