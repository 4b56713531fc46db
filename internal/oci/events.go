package oci

import (
	"fmt"
	"time"

	"github.com/opencontainers/cgroups"
	"github.com/opencontainers/runc/types"
	"github.com/opencontainers/runtime-spec/specs-go"
)

const oomCheckInterval = 100 * time.Millisecond

// Stats returns the container's counters as an event, in runc's shape.
func (c *Container) Stats() (types.Event, error) {
	if c.status() == specs.StateStopped {
		return types.Event{}, fmt.Errorf("container with id %s is not running", c.record.ID)
	}
	stats, err := c.cgroup.Stats()
	if err != nil {
		return types.Event{}, fmt.Errorf("unable to get container cgroup stats: %w", err)
	}
	return types.Event{Type: "stats", ID: c.record.ID, Data: convertStats(stats)}, nil
}

// Events reports the counters at each interval, and each OOM kill, until the container stops.
func (c *Container) Events(interval time.Duration, report func(types.Event) error) error {
	if _, err := c.Stats(); err != nil {
		return err
	}
	kills := c.cgroup.OOMKills()
	for ticks, checks := time.Tick(interval), time.Tick(oomCheckInterval); ; {
		select {
		case <-ticks:
			if event, err := c.Stats(); err == nil {
				if err := report(event); err != nil {
					return err
				}
			}
		case <-checks:
			stopped := c.status() == specs.StateStopped
			if now := c.cgroup.OOMKills(); now > kills {
				kills = now
				if err := report(types.Event{Type: "oom", ID: c.record.ID}); err != nil {
					return err
				}
			}
			if stopped {
				return nil
			}
		}
	}
}

func convertStats(from *cgroups.Stats) *types.Stats {
	usage, throttling, memory, io := from.CpuStats.CpuUsage, from.CpuStats.ThrottlingData, from.MemoryStats, from.BlkioStats
	entry := func(data cgroups.MemoryData) types.MemoryEntry {
		return types.MemoryEntry{Limit: data.Limit, Usage: data.Usage, Max: data.MaxUsage, Failcnt: data.Failcnt}
	}
	entries := func(list []cgroups.BlkioStatEntry) (converted []types.BlkioEntry) {
		for _, item := range list {
			converted = append(converted, types.BlkioEntry(item))
		}
		return converted
	}
	stats := &types.Stats{
		CPU: types.Cpu{
			Usage: types.CpuUsage{
				Total: usage.TotalUsage, Kernel: usage.UsageInKernelmode, User: usage.UsageInUsermode,
				Percpu: usage.PercpuUsage, PercpuKernel: usage.PercpuUsageInKernelmode, PercpuUser: usage.PercpuUsageInUsermode,
			},
			Throttling: types.Throttling{Periods: throttling.Periods, ThrottledPeriods: throttling.ThrottledPeriods, ThrottledTime: throttling.ThrottledTime},
			PSI:        from.CpuStats.PSI,
		},
		CPUSet: types.CPUSet(from.CPUSetStats),
		Memory: types.Memory{
			Cache: memory.Cache, Raw: memory.Stats, PSI: memory.PSI,
			Usage: entry(memory.Usage), Swap: entry(memory.SwapUsage), Kernel: entry(memory.KernelUsage), KernelTCP: entry(memory.KernelTCPUsage),
		},
		Pids: types.Pids{Current: from.PidsStats.Current, Limit: from.PidsStats.Limit},
		Blkio: types.Blkio{
			IoServiceBytesRecursive: entries(io.IoServiceBytesRecursive), IoServicedRecursive: entries(io.IoServicedRecursive),
			IoQueuedRecursive: entries(io.IoQueuedRecursive), IoServiceTimeRecursive: entries(io.IoServiceTimeRecursive),
			IoWaitTimeRecursive: entries(io.IoWaitTimeRecursive), IoMergedRecursive: entries(io.IoMergedRecursive),
			IoTimeRecursive: entries(io.IoTimeRecursive), SectorsRecursive: entries(io.SectorsRecursive), PSI: io.PSI,
		},
		Hugetlb: map[string]types.Hugetlb{},
	}
	for size, pages := range from.HugetlbStats {
		stats.Hugetlb[size] = types.Hugetlb{Usage: pages.Usage, Max: pages.MaxUsage, Failcnt: pages.Failcnt}
	}
	return stats
}
