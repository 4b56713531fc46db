package cgroups

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"time"

	"github.com/opencontainers/cgroups"

	"github.com/lockrun/lockrun/internal/nsexec"
)

// cpuPeriod is the scheduler's accounting period for a CPU limit, in microseconds.
const cpuPeriod = 100_000

const namePrefix = "lockrun-"

// Limits is what a sandbox asks of its cgroup. Zero means no limit.
type Limits struct {
	Memory, Pids int64
	CPUs         float64
	// CPUTime and PeakMemory ask for accounting.
	CPUTime, PeakMemory bool
	// Changeable asks for the memory and cpu controllers even without their limits, so that [Group.Change] can set those.
	Changeable bool
	// Freezer asks for a way to freeze the group.
	Freezer bool
	// AllowSlowSetup lets lockrun move itself, or ask systemd, if cgroup v2 offers no quick way to make the group.
	AllowSlowSetup bool
}

// Enforced says which limits a group enforces. The caller must enforce the rest in another way, or refuse to run.
type Enforced struct {
	Memory, Pids, CPUs, CPUTime bool
	// SwapUncounted is set if memory is limited, but the kernel does not count what is swapped out.
	SwapUncounted bool
}

// Group is a sandbox's cgroup.
type Group struct {
	// Dirs are its directories, by controller; "" is the unified hierarchy. It is empty if no cgroup could be made.
	Dirs     map[string]string
	Enforced Enforced
	// Undelegated is set if it is in one of systemd's own cgroups, for want of a better place.
	Undelegated bool

	name    string
	freezes bool
	cleanup cleanup
	// scopeHolder, if set, is the process that keeps the group's systemd scope from being empty.
	scopeHolder *nsexec.Janitor
}

// NewGroup makes a cgroup that stays within the caller's own limits, and enforces as many of the limits
// as the host allows. The cgroup is removed even if lockrun is killed.
func NewGroup(limits Limits) (*Group, error) {
	g := &Group{Dirs: map[string]string{}, freezes: limits.Freezer, name: fmt.Sprintf("%s%d-%04x", namePrefix, os.Getpid(), rand.N(1<<16))}
	create := g.createLegacy
	if IsUnified() {
		create = g.createUnified
	}
	if err := create(limits); err != nil {
		return nil, errors.Join(err, g.Remove())
	}
	return g, nil
}

// IsUnified reports whether the host has only cgroup v2.
func IsUnified() bool { return cgroups.IsCgroup2UnifiedMode() }

// Remove removes the group, whose processes must be gone.
func (g *Group) Remove() error {
	defer g.scopeHolder.Dismiss()
	return g.cleanup.run()
}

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

// CPUTime returns the processor time used so far, or 0 if the group does not count it.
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

// ReachedMemoryLimit reports whether the group reached its own limit, rather than an ancestor's.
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
