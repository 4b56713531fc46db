package cgroups

import (
	"cmp"

	"github.com/opencontainers/runc/libcontainer/specconv"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/lockrun/lockrun/internal/event"
)

// Update writes the limits that are set in change, and leaves the rest and the device rules alone. Some limits are
// written in pairs, such as quota and period, and current supplies the missing half. It returns the next call's current.
func (c *Container) Update(current, change specs.LinuxResources, events event.Sink) (specs.LinuxResources, error) {
	change = fillPairs(current, change)
	reportIgnored(&change, events)
	change.Devices = nil
	config, err := specconv.CreateCgroupConfig(&specconv.CreateOpts{Spec: &specs.Spec{Linux: &specs.Linux{Resources: &change}}}, nil)
	if err != nil {
		return current, err
	}
	config.SkipDevices = true
	return change, c.manager.Set(config.Resources)
}

// fillPairs treats 0 as "unset", which is how Docker sends it.
func fillPairs(current, change specs.LinuxResources) specs.LinuxResources {
	memory, cpu := valueOf(change.Memory), valueOf(change.CPU)
	oldMemory, oldCPU := valueOf(current.Memory), valueOf(current.CPU)
	if valueOf(memory.Limit) != -1 { // unlimited memory means unlimited swap too
		keep(&memory.Swap, oldMemory.Swap)
	}
	keep(&memory.Limit, oldMemory.Limit)
	memory.CheckBeforeUpdate = cmp.Or(memory.CheckBeforeUpdate, oldMemory.CheckBeforeUpdate)
	keep(&cpu.Quota, oldCPU.Quota)
	keep(&cpu.Period, oldCPU.Period)
	keep(&cpu.RealtimeRuntime, oldCPU.RealtimeRuntime)
	keep(&cpu.RealtimePeriod, oldCPU.RealtimePeriod)
	if valueOf(memory.Kernel) == 0 && valueOf(memory.KernelTCP) == 0 { //nolint:staticcheck // engines still send it
		memory.Kernel, memory.KernelTCP = nil, nil //nolint:staticcheck // as above
	}
	change.Memory, change.CPU = &memory, &cpu
	return change
}

func keep[T comparable](field **T, old *T) {
	var unset T
	if valueOf(*field) == unset {
		*field = old
	}
}

func valueOf[T any](pointer *T) (value T) {
	if pointer != nil {
		return *pointer
	}
	return value
}

// reportIgnored reports the settings that this host's cgroups do not have. Engines send some of
// them to every host, so refusing them would refuse every container.
func reportIgnored(resources *specs.LinuxResources, events event.Sink) {
	if resources == nil {
		return
	}
	memory, cpu, network := valueOf(resources.Memory), valueOf(resources.CPU), valueOf(resources.Network)
	if memory.UseHierarchy != nil && !*memory.UseHierarchy {
		events.Emit(event.UseHierarchyIgnored{})
	}
	if !IsUnified() {
		return
	}
	for name, set := range map[string]bool{
		"memory.swappiness":       memory.Swappiness != nil,
		"memory.disableOOMKiller": valueOf(memory.DisableOOMKiller),
		"cpu.realtimeRuntime":     valueOf(cpu.RealtimeRuntime) != 0,
		"cpu.realtimePeriod":      valueOf(cpu.RealtimePeriod) != 0,
		"blockIO.leafWeight":      valueOf(valueOf(resources.BlockIO).LeafWeight) != 0,
		"network.classID":         valueOf(network.ClassID) != 0,
		"network.priorities":      len(network.Priorities) > 0,
	} {
		if set {
			events.Emit(event.Cgroup1SettingIgnored{Name: name})
		}
	}
}
