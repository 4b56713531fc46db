package cgroups

import (
	"maps"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/lockrun/lockrun/test/testbed"
)

// files maps paths to contents. A directory of them stands in for cgroupfs, which only root could set up.
type files map[string]string

func (f files) create(t *testing.T) string {
	t.Helper()
	top := t.TempDir()
	for name, content := range f {
		testbed.Must(t, os.MkdirAll(filepath.Dir(top+"/"+name), 0o755))
		testbed.Must(t, os.WriteFile(top+"/"+name, []byte(content), 0o644))
	}
	return top
}

// createEmpty makes the same files without their contents.
func (f files) createEmpty(t *testing.T) string {
	t.Helper()
	empty := files{}
	for name := range f {
		empty[name] = ""
	}
	return empty.create(t)
}

func (f files) expectIn(t *testing.T, top string) {
	t.Helper()
	for name, want := range f {
		if got := read(top, name); got != want {
			t.Errorf("%s holds %q, want %q", name, got, want)
		}
	}
}

func TestParsePaths(t *testing.T) {
	got := parsePaths("3:cpu,cpuacct:/a\n2:name=systemd:/with:colon\nnonsense\n0::/b/c")
	if want := (map[string]string{"cpu": "/a", "cpuacct": "/a", "name=systemd": "/with:colon", "": "/b/c"}); !maps.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestChooseParent(t *testing.T) {
	self := strconv.Itoa(os.Getpid())
	// By default, lockrun shares a cgroup with another process, and cannot write to the parent.
	base := files{"own/cgroup.type": "domain", "own/cgroup.procs": "1\n" + self, "own/cgroup.controllers": "memory pids"}
	inSlice, both := files{"cgroup.procs": "", "cgroup.subtree_control": "memory pids"}, []string{".", "own"}
	for _, test := range []struct {
		name         string
		files        files
		without      string
		quick, scope bool
		systemds     []string
		want         string
		preparation  preparation
	}{
		{name: "nothing is possible"},
		{name: "controllers are enabled", files: files{"own/cgroup.subtree_control": "pids memory"}, quick: true, want: "own"},
		{name: "thread root", files: files{"own/cgroup.subtree_control": "pids memory", "own/cgroup.type": "domain threaded"}},
		{name: "not delegated", files: files{"own/cgroup.subtree_control": "pids memory"}, without: "own/cgroup.procs"},
		{name: "root cgroup", without: "own/cgroup.type", quick: true, want: "own", preparation: enableControllers},
		{name: "alone", files: files{"own/cgroup.procs": self}, scope: true, want: "own", preparation: vacate},
		{name: "alone, but in a hurry", files: files{"own/cgroup.procs": self}, quick: true, scope: true},
		{name: "alone without memory", files: files{"own/cgroup.procs": self, "own/cgroup.controllers": "pids"}, want: "own", preparation: vacate},
		{name: "a scope has more", files: files{"own/cgroup.procs": self, "own/cgroup.controllers": "pids"}, scope: true, want: "scope", preparation: vacate},
		{name: "beside", files: files{"cgroup.procs": "", "cgroup.subtree_control": "memory pids"}, scope: true, want: "."},
		{name: "beside would escape a limit", files: files{"cgroup.procs": "", "cgroup.subtree_control": "memory pids", "own/memory.max": "4096"}},
		{name: "beside without memory", files: files{"cgroup.procs": "", "cgroup.subtree_control": "pids"}, want: ".", preparation: enableControllers},
		{name: "only a scope", scope: true, want: "scope", preparation: vacate},
		{name: "in a slice", files: inSlice, systemds: both, scope: true, want: "scope", preparation: vacate},
		{name: "in a slice, with no scope to be had", files: inSlice, systemds: both, want: "."},
		{name: "alone in a unit", files: files{"own/cgroup.procs": self}, systemds: both, scope: true, want: "scope", preparation: vacate},
		{name: "alone in a unit, with no scope to be had", files: files{"own/cgroup.procs": self}, systemds: both, want: "own", preparation: vacate},
		{name: "alone in a delegated unit", files: files{"own/cgroup.procs": self}, systemds: []string{"."}, scope: true, want: "own", preparation: vacate},
		{name: "systemd's root", without: "own/cgroup.type", systemds: both, scope: true, want: "scope", preparation: vacate},
		{name: "systemd's root, in a hurry", without: "own/cgroup.type", systemds: both, quick: true, scope: true},
	} {
		tree := maps.Clone(base)
		maps.Copy(tree, test.files)
		delete(tree, test.without)
		top := tree.create(t)
		isSystemds := func(dir string) bool {
			return slices.ContainsFunc(test.systemds, func(name string) bool { return filepath.Join(top, name) == dir })
		}
		got, preparation := chooseParent(top+"/own", []string{"memory", "pids"}, !test.quick, isSystemds, func() (string, preparation) {
			if test.scope {
				return top + "/scope", vacate
			}
			return "", ready
		})
		if got, _ = filepath.Rel(top, got); got != test.want || preparation != test.preparation {
			t.Errorf("%s: got %q with preparation %d", test.name, got, preparation)
		}
	}
}

func TestPeakMemoryNeedsTheControllerOnlyIfItIsThere(t *testing.T) {
	for available, want := range map[string][]string{"cpu pids": {"pids"}, "memory pids": {"memory", "pids"}} {
		got := Limits{Pids: 1, PeakMemory: true}.controllers(files{"cgroup.controllers": available}.create(t))
		if slices.Sort(got); !slices.Equal(got, want) {
			t.Errorf("with %s: got %v", available, got)
		}
	}
}

func TestMayLeave(t *testing.T) {
	for _, test := range []struct {
		file, value string
		want        bool
	}{
		{"a/b/memory.max", "max", true},
		{"a/b/cpu.max", "max 100000", true},
		{"a/b/pids.max", "100", true},
		{"memory.max", "4096", true}, // the process stays beneath the anchor
		{"a/b/memory.max", "4096", false},
		{"a/memory.high", "4096", false},
		{"a/memory.swap.max", "0", false},
		{"a/b/cpu.max", "50000 100000", false},
		{"a/b/io.max", "8:0 rbps=1", false},
		{"a/cpuset.cpus", "0", false},
	} {
		top := files{"a/b/cgroup.procs": "", test.file: test.value}.create(t)
		if got := mayLeave(top+"/a/b", top); got != test.want {
			t.Errorf("%+v: got %v", test, got)
		}
	}
}

func TestSliceFor(t *testing.T) {
	for _, test := range []struct {
		own           string
		uid           int
		slice, anchor string
	}{
		{"/init.scope", 0, "-.slice", ""},
		{"/system.slice/a.service/b.slice", 0, "system.slice", "/system.slice"},
		{"/user.slice/user-7.slice/session-1.scope", 7, "app.slice", "/user.slice/user-7.slice"},
		{"/user.slice/user-7.slice/session-1.scope", 8, "app.slice", ""},
		{"/user.slice/user-7.slice/user@7.service/a.slice/a-b.slice/c.scope", 7, "a-b.slice", "/user.slice/user-7.slice/user@7.service/a.slice/a-b.slice"},
		{"/user.slice/user-7.slice/user@7.service/init.scope", 7, "-.slice", "/user.slice/user-7.slice/user@7.service"},
		{"/user.slice/user-7.slice/user@7.service/a.slice/c.scope", 0, "user-7.slice", "/user.slice/user-7.slice"},
	} {
		if slice, anchor := sliceFor(mountPoint+test.own, test.uid); slice != test.slice || anchor != mountPoint+test.anchor {
			t.Errorf("%+v: got %s in %s", test, slice, anchor)
		}
	}
}

func TestRoomForPidsIsTheLeastOfAnyAncestor(t *testing.T) {
	top := files{"a/pids.max": "100", "a/pids.current": "90", "a/b/pids.max": "50", "a/b/pids.current": "5", "c/pids.max": "max"}.create(t)
	for dir, want := range map[string]int64{top + "/a/b": 10, top + "/c": math.MaxInt64, "": math.MaxInt64} {
		if got := roomForPids(dir, top); got != want {
			t.Errorf("%q: got %d, want %d", dir, got, want)
		}
	}
}

func TestLimitsAreWritten(t *testing.T) {
	limits := Limits{Memory: 4096, Pids: 7, CPUs: 0.5}
	for _, test := range []struct {
		name string
		// controllers are those of a v2 group, and hierarchies those of a v1 group.
		controllers string
		hierarchies []string
		written     files
		want        Enforced
	}{
		{
			name: "v2", controllers: "cpu memory pids", want: Enforced{Memory: true, Pids: true, CPUs: true, CPUTime: true},
			written: files{"pids.max": "7", "memory.max": "4096", "memory.swap.max": "0", "cpu.max": "50000 100000"},
		},
		{name: "v2 with pids alone", controllers: "pids", written: files{"pids.max": "7"}, want: Enforced{Pids: true, CPUTime: true}},
		{
			name: "v2 without swap accounting", controllers: "memory", written: files{"memory.max": "4096"},
			want: Enforced{Memory: true, CPUTime: true, SwapUncounted: hostHasSwap()},
		},
		{
			name: "v1", hierarchies: []string{"pids", "memory", "cpu", "cpuacct"}, want: Enforced{Memory: true, Pids: true, CPUs: true, CPUTime: true},
			written: files{
				"pids.max": "7", "memory.limit_in_bytes": "4096", "memory.memsw.limit_in_bytes": "4096", "memory.oom_control": "0",
				"cpu.cfs_period_us": "100000", "cpu.cfs_quota_us": "50000",
			},
		},
		{
			name: "v1 without swap accounting", hierarchies: []string{"memory"}, want: Enforced{Memory: true, SwapUncounted: hostHasSwap()},
			written: files{"memory.limit_in_bytes": "4096", "memory.oom_control": "0", "memory.swappiness": "0"},
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			dir := test.written.createEmpty(t)
			g := &Group{Dirs: map[string]string{}}
			limit := g.limitLegacy
			for _, name := range test.hierarchies {
				g.Dirs[name] = dir
			}
			if test.controllers != "" {
				g.Dirs[""], limit = dir, g.limitUnified
				testbed.WriteFile(t, dir+"/cgroup.controllers", test.controllers, 0o644)
			}
			if err := limit(limits); err != nil || g.Enforced != test.want {
				t.Errorf("got %+v, %v", g.Enforced, err)
			}
			test.written.expectIn(t, dir)
			for name := range test.written {
				testbed.Must(t, os.Remove(dir+"/"+name))
			}
			if limit(limits) == nil {
				t.Error("a limit that cannot be written is not an error")
			}
		})
	}
}

func TestCounters(t *testing.T) {
	type counters struct {
		method             string
		cpu                time.Duration
		peak, kills, forks int64
		reachedLimit       bool
	}
	v1 := func(limit string) map[string]string {
		dir := files{
			"cpuacct.usage": "1500", "memory.max_usage_in_bytes": "9000000", "memory.limit_in_bytes": limit,
			"memory.oom_control": "oom_kill_disable 1\nunder_oom 0\noom_kill 2", "pids.events": "max 3",
		}.create(t)
		return map[string]string{"cpuacct": dir, "memory": dir, "pids": dir}
	}
	v2 := func(ooms string) map[string]string {
		return map[string]string{"": files{
			"cpu.stat": "usage_usec 1500\nuser_usec 9", "memory.peak": "9000000", "pids.events": "max 3",
			"memory.events": "max 9\noom " + ooms + "\noom_kill 2\noom_group_kill 7",
		}.create(t)}
	}
	for _, test := range []struct {
		dirs map[string]string
		want counters
	}{
		{v1("10000000"), counters{"cgroup1", 1500, 9000000, 2, 3, true}},
		{v1("90000000"), counters{"cgroup1", 1500, 9000000, 2, 3, false}},
		{v2("1"), counters{"cgroup2", 1500 * time.Microsecond, 9000000, 2, 3, true}},
		{v2("0"), counters{"cgroup2", 1500 * time.Microsecond, 9000000, 2, 3, false}},
	} {
		g := Group{Dirs: test.dirs}
		if got := (counters{g.Method(), g.CPUTime(), g.PeakMemory(), g.MemoryKills(), g.RefusedForks(), g.ReachedMemoryLimit()}); got != test.want {
			t.Errorf("got %+v, want %+v", got, test.want)
		}
	}
}

func TestFreezeAndThaw(t *testing.T) {
	for controller, states := range map[string][2]files{
		"":        {{"cgroup.freeze": "1"}, {"cgroup.freeze": "0"}},
		"freezer": {{"freezer.state": "FROZEN"}, {"freezer.state": "THAWED"}},
	} {
		dir := states[0].createEmpty(t)
		testbed.WriteFile(t, dir+"/cgroup.events", "populated 1\nfrozen 1", 0o644)
		g := Group{Dirs: map[string]string{controller: dir}}
		testbed.Must(t, g.Freeze())
		states[0].expectIn(t, dir)
		testbed.Must(t, g.Thaw())
		states[1].expectIn(t, dir)
	}
	if (&Group{Dirs: map[string]string{"pids": "/a"}}).CanFreeze() {
		t.Error("a group without a freezer claims to have one")
	}
}

func TestGroupIsRemovedEvenIfItsCreatorDies(t *testing.T) {
	const variable = "LOCKRUN_TEST_GROUP_DIR"
	if dir := os.Getenv(variable); dir != "" {
		testbed.Must(t, new(Group).makeDirs([]string{dir}))
		os.Exit(0)
	}
	dir, g := t.TempDir()+"/group", new(Group)
	testbed.Must(t, g.makeDirs([]string{dir}))
	if !exists(dir) || g.Remove() != nil || exists(dir) {
		t.Fatal("the directory was not created and then removed")
	}

	creator := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	creator.Env = append(os.Environ(), variable+"="+dir)
	testbed.Must(t, creator.Run())
	testbed.WaitFor(t, "the janitor to remove the directory", func() bool { return !exists(dir) })
}

func TestRemoveAbandonedStaysInsideCgroupfs(t *testing.T) {
	dir := t.TempDir() + "/" + namePrefix + "1-abcd"
	testbed.Must(t, os.Mkdir(dir, 0o755))
	if err := RemoveAbandoned([]string{dir}); err != nil || !exists(dir) {
		t.Errorf("got %v; the directory exists: %v", err, exists(dir))
	}
}

func TestUnifiedStandIns(t *testing.T) {
	dir := files{"cpu.max": "50000 100000"}.create(t)
	if got := unifiedStandIns(dir, 0); got.Files != nil {
		t.Errorf("without a sampled limit: got %v", got)
	}
	want := map[string]string{"memory.max": "4096\n", "memory.high": "max\n", "cpu.max": "50000 100000\n"}
	if got := unifiedStandIns(dir, 4096); !maps.Equal(got.Files, want) {
		t.Errorf("got %v", got)
	}
}
