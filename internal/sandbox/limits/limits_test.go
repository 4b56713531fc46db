package limits

import (
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lockrun/lockrun/internal/cgroups"
	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/policy"
)

func TestEachHostGetsItsStrongestMethodAndAdmitsTheRest(t *testing.T) {
	cgroup := cgroups.Group{Dirs: map[string]string{"": "/group"}, Enforced: cgroups.Enforced{Memory: true, Pids: true, CPUTime: true}}
	noSwapAccounting := cgroup
	noSwapAccounting.Enforced.SwapUncounted = true
	weak := func(option string, cause event.WeakLimitCause) []event.Event {
		return []event.Event{event.WeakLimit{Option: option, Cause: cause}}
	}
	for _, c := range []struct {
		name        string
		options     map[string]string
		config      Config
		group       cgroups.Group
		rlimitWorks bool
		method      string
		weaknesses  []event.Event
		interval    time.Duration
	}{
		{name: "a cgroup needs no sampling", options: map[string]string{"memory": "1G", "pids": "9"}, group: cgroup, method: "cgroup2"},
		{name: "CPU time in a cgroup", options: map[string]string{"cpu-time": "5"}, group: cgroup, method: "cgroup2"},
		{
			name: "swap is not accounted", options: map[string]string{"memory": "1G"}, group: noSwapAccounting,
			method: "sampling", weaknesses: weak("memory", event.SwapNotAccounted), interval: fastInterval,
		},
		{
			name: "memory without a cgroup", options: map[string]string{"memory": "1G"}, rlimitWorks: true,
			method: "sampling", weaknesses: weak("memory", event.NoCgroup), interval: fastInterval,
		},
		{
			name: "CPU time without a cgroup", options: map[string]string{"cpu-time": "5"}, rlimitWorks: true,
			method: "sampling", weaknesses: weak("cpu-time", event.NoCgroup), interval: fastInterval,
		},
		{name: "the default cap by rlimit", rlimitWorks: true, method: "rlimit", interval: hintInterval},
		{
			name: "--pids by rlimit", options: map[string]string{"pids": "9"}, rlimitWorks: true,
			method: "rlimit", weaknesses: weak("pids", event.NoCgroupButRlimit), interval: hintInterval,
		},
		{name: "the default cap without namespaces", config: Config{OnHost: true}, method: "sampling", interval: backstopInterval},
		{
			name: "--pids without namespaces", options: map[string]string{"pids": "9"}, config: Config{OnHost: true},
			method: "sampling", weaknesses: weak("pids", event.NoCgroup), interval: fastInterval,
		},
		{
			name: "CPU time in a box", options: map[string]string{"cpu-time": "5"}, config: Config{IsBox: true}, group: cgroup,
			method: "cgroup2", weaknesses: weak("cpu-time", event.CgroupShared),
		},
		{name: "the default --disk on the host's disk", config: Config{StoreDir: "/store"}, group: cgroup, method: "cgroup2", interval: diskInterval},
		{
			name: "--disk on the host's disk", options: map[string]string{"disk": "1M"}, config: Config{StoreDir: "/store"}, group: cgroup,
			method: "cgroup2", weaknesses: weak("disk", event.SpaceOnHostDisk), interval: diskInterval,
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			c.config.Policy = policy.Policy{Pids: policy.DefaultPids(), Disk: policy.DefaultDisk}
			for name, value := range c.options {
				if err := c.config.Policy.Set(name, value); err != nil {
					t.Fatal(err)
				}
			}
			l := &Limits{config: c.config, group: &c.group, rlimitWorks: c.rlimitWorks, maxPids: c.config.Policy.Pids}
			if got := l.Method(); got != c.method {
				t.Errorf("the method is %s; want %s", got, c.method)
			}
			if got := l.Weaknesses(); !slices.Equal(got, c.weaknesses) {
				t.Errorf("the weaknesses are %v; want %v", got, c.weaknesses)
			}
			if got := (&Watcher{limits: l}).sampleInterval(); got != c.interval {
				t.Errorf("the interval is %v; want %v", got, c.interval)
			}
			if got := l.Rlimits(); (len(got) > 0) != c.rlimitWorks {
				t.Errorf("the rlimits are %v", got)
			}
		})
	}
}

func TestOwnProcessesDoNotCountAgainstPids(t *testing.T) {
	for _, c := range []struct {
		config Config
		want   uint64
	}{{Config{}, 10}, {Config{IsBox: true}, 11}, {Config{IsBox: true, OnHost: true}, 12}} {
		l := &Limits{config: c.config, group: &cgroups.Group{}, rlimitWorks: true, maxPids: 9}
		if got := l.Rlimits()[0]; got.Soft != c.want || got.Hard != c.want {
			t.Errorf("%+v: got %+v; want %d", c.config, got, c.want)
		}
	}
}

func TestAKillCountsOnlyForCommandsThatBeganBeforeIt(t *testing.T) {
	l := &Limits{group: &cgroups.Group{}}
	before := l.Mark()
	l.sampledKills.Add(1)
	if earlier, later := l.ReachedSince(before), l.ReachedSince(l.Mark()); earlier != Memory || later != 0 {
		t.Errorf("the earlier command reached %v, and the later one %v", earlier.Options(), later.Options())
	}
}

func TestSetNamesItsOptions(t *testing.T) {
	for set, want := range map[Set][]string{
		0: nil, Timeout: {"timeout"}, CPUTime | Disk: {"cpu-time", "disk"}, Memory | OuterMemory: {"memory"}, Pids: {"pids"},
	} {
		if got := set.Options(); !slices.Equal(got, want) {
			t.Errorf("%b: got %q; want %q", set, got, want)
		}
	}
}

func TestCPUTimeIsMeasuredOnlyWhenItMayHaveRunOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var used, measured, exceeded atomic.Int64
		watchCPUTime(time.Hour, func() time.Duration { measured.Add(1); return time.Duration(used.Load()) }, func() { exceeded.Add(1) })
		cancel := watchCPUTime(1, func() time.Duration { return 2 }, func() { t.Error("a cancelled limit was enforced") })
		cancel()
		after := func(wait time.Duration, wantMeasured, wantExceeded int64) {
			t.Helper()
			time.Sleep(wait)
			if synctest.Wait(); measured.Load() != wantMeasured || exceeded.Load() != wantExceeded {
				t.Fatalf("measured %d times and exceeded %d; want %d and %d", measured.Load(), exceeded.Load(), wantMeasured, wantExceeded)
			}
		}
		after(timeToUse(time.Hour)-1, 0, 0)
		after(1, 1, 0)
		used.Store(int64(time.Hour))
		after(timeToUse(time.Hour), 2, 1)
		after(time.Hour, 2, 1)
	})
}
