package engine

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/opencontainers/runc/libcontainer/configs"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/nsexec"
)

var (
	ioClasses         = map[specs.IOPriorityClass]int{specs.IOPRIO_CLASS_RT: 1, specs.IOPRIO_CLASS_BE: 2, specs.IOPRIO_CLASS_IDLE: 3}
	personalities     = map[specs.LinuxPersonalityDomain]int{specs.PerLinux: 0, specs.PerLinux32: 8}
	memoryPolicyModes = map[specs.MemoryPolicyModeType]int{
		specs.MpolDefault: unix.MPOL_DEFAULT, specs.MpolPreferred: unix.MPOL_PREFERRED, specs.MpolBind: unix.MPOL_BIND,
		specs.MpolInterleave: unix.MPOL_INTERLEAVE, specs.MpolLocal: unix.MPOL_LOCAL,
		specs.MpolPreferredMany: unix.MPOL_PREFERRED_MANY, specs.MpolWeightedInterleave: unix.MPOL_WEIGHTED_INTERLEAVE,
	}
	memoryPolicyFlags = map[specs.MemoryPolicyFlagType]int{
		specs.MpolFStaticNodes: unix.MPOL_F_STATIC_NODES, specs.MpolFRelativeNodes: unix.MPOL_F_RELATIVE_NODES,
		specs.MpolFNumaBalancing: unix.MPOL_F_NUMA_BALANCING,
	}
)

// bitSet is a set of CPUs or memory nodes, as large as any kernel's.
type bitSet [8192 / 64]uint64

// parseSet reads a list such as "0-3,7".
func parseSet(text string) (set bitSet, count int, err error) {
	for part := range strings.SplitSeq(text, ",") {
		if part = strings.TrimSpace(part); part == "" {
			continue
		}
		from, to, isRange := strings.Cut(part, "-")
		if !isRange {
			to = from
		}
		first, firstErr := strconv.ParseUint(from, 10, 13)
		last, lastErr := strconv.ParseUint(to, 10, 13)
		if firstErr != nil || lastErr != nil || first > last {
			return set, 0, fmt.Errorf("%q is not a list such as 0-3,7", text)
		}
		for n := first; n <= last; n++ {
			set[n/64] |= 1 << (n % 64)
			count++
		}
	}
	return set, count, nil
}

func validateTuning(process *specs.Process) error {
	if scheduler := process.Scheduler; scheduler != nil {
		if _, err := configs.ToSchedAttr(scheduler); err != nil {
			return err
		}
		if scheduler.Nice < -20 || scheduler.Nice > 19 {
			return fmt.Errorf("invalid scheduler.nice: %d", scheduler.Nice)
		}
	}
	if priority := process.IOPriority; priority != nil && (ioClasses[priority.Class] == 0 || priority.Priority < 0 || priority.Priority > 7) {
		return fmt.Errorf("invalid ioPriority: class %q, priority %d", priority.Class, priority.Priority)
	}
	if affinity := process.ExecCPUAffinity; affinity != nil {
		for _, cpus := range []string{affinity.Initial, affinity.Final} {
			if _, _, err := parseSet(cpus); err != nil {
				return fmt.Errorf("execCPUAffinity: %w", err)
			}
		}
	}
	return nil
}

func validateLinuxTuning(spec *specs.Spec, _ namespaces) error {
	if personality := spec.Linux.Personality; personality != nil {
		if _, known := personalities[personality.Domain]; !known {
			return fmt.Errorf("invalid personality domain %q", personality.Domain)
		}
		if len(personality.Flags) > 0 {
			return errors.New("personality flags are not supported")
		}
	}
	if spec.Linux.MemoryPolicy == nil {
		return nil
	}
	_, _, err := parseMemoryPolicy(spec.Linux.MemoryPolicy)
	return err
}

func parseMemoryPolicy(policy *specs.LinuxMemoryPolicy) (mode int, nodes bitSet, err error) {
	mode, known := memoryPolicyModes[policy.Mode]
	if !known {
		return 0, nodes, fmt.Errorf("invalid memory policy mode %q", policy.Mode)
	}
	nodes, count, err := parseSet(policy.Nodes)
	if err != nil {
		return 0, nodes, fmt.Errorf("invalid memory policy nodes: %w", err)
	}
	if count > 0 && (mode == unix.MPOL_DEFAULT || mode == unix.MPOL_LOCAL) {
		return 0, nodes, fmt.Errorf("memory policy %s: that mode requires 0 nodes but got %d", policy.Mode, count)
	}
	for _, name := range policy.Flags {
		flag, known := memoryPolicyFlags[name]
		if !known {
			return 0, nodes, fmt.Errorf("invalid memory policy flag %q", name)
		}
		mode |= flag
	}
	return mode, nodes, nil
}

func setAffinity(p *nsexec.Plan, cpus string) {
	if set, count, _ := parseSet(cpus); count > 0 {
		p.Doing("set the CPU affinity to", cpus)
		p.Call(unix.SYS_SCHED_SETAFFINITY, 0, 8*len(set), nsexec.Value(p, set))
	}
}

// Tune plans how the kernel schedules the process and places its memory. It comes before
// [Process.Confine], which drops the privileges that it needs. affinity may be nil.
func (p *Process) Tune(process *specs.Process, linux *specs.Linux, affinity *specs.CPUAffinity) {
	plan := p.plan
	if affinity == nil {
		// The container gets every CPU of its cgroup, not just those to which the runtime was pinned.
		var all bitSet
		for i := range all {
			all[i] = ^uint64(0)
		}
		plan.Call(unix.SYS_SCHED_SETAFFINITY, 0, 8*len(all), nsexec.Value(plan, all)).Tolerate(unix.EINVAL, unix.EPERM, unix.EBUSY)
	} else {
		setAffinity(plan, affinity.Final)
	}
	if process.Scheduler != nil {
		attr, _ := configs.ToSchedAttr(process.Scheduler)
		plan.Doing("set the scheduler")
		if resources := linux.Resources; resources != nil && resources.CPU != nil && resources.CPU.Cpus != "" {
			plan.Doing("set the scheduler (a deadline process scheduler can't be used together with AllowedCPUs)")
		}
		plan.Call(unix.SYS_SCHED_SETATTR, 0, nsexec.Value(plan, *attr), 0)
	}
	if priority := process.IOPriority; priority != nil {
		const whoProcess, classShift = 1, 13
		plan.Doing("set the I/O priority")
		plan.Call(unix.SYS_IOPRIO_SET, whoProcess, 0, ioClasses[priority.Class]<<classShift|priority.Priority)
	}
	if linux.Personality != nil {
		plan.Doing("set the personality")
		plan.Call(unix.SYS_PERSONALITY, personalities[linux.Personality.Domain])
	}
	if linux.MemoryPolicy != nil {
		mode, nodes, _ := parseMemoryPolicy(linux.MemoryPolicy)
		plan.Doing("set the memory policy")
		plan.Call(unix.SYS_SET_MEMPOLICY, mode, nsexec.Value(plan, nodes), 64*len(nodes))
	}
}

// JoinKeyring plans a session keyring with this name, in place of the caller's. For a new container it
// comes after [Process.EnterRoot], which sets the keyring's SELinux label.
func (p *Process) JoinKeyring(name string) {
	const ownerMaySearch = 0x3f1b0000 // so that a later process can join it by name
	plan := p.plan
	plan.Doing("join the session keyring")
	// Where the call is missing or filtered, the container cannot reach a keyring either.
	join := plan.Call(unix.SYS_KEYCTL, unix.KEYCTL_JOIN_SESSION_KEYRING, name)
	join.Branch(func() {
		plan.Call(unix.SYS_KEYCTL, unix.KEYCTL_SETPERM, unix.KEY_SPEC_SESSION_KEYRING, ownerMaySearch)
	}, nil, unix.ENOSYS, unix.EPERM)
}
