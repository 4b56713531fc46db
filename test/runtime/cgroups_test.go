package runtime_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/opencontainers/cgroups"
	"github.com/opencontainers/runc/types"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/test/testbed"
)

const mebibyte = 1 << 20

// eachDriver runs a test with cgroupfs, and in a guest with systemd too.
func eachDriver(t *testing.T, test func(t *testing.T, newBundle func(script string) *bundle)) {
	needCgroups(t)
	t.Run("cgroupfs", func(t *testing.T) { test(t, func(script string) *bundle { return newBundle(t, script) }) })
	t.Run("systemd", func(t *testing.T) {
		needGuest(t)
		test(t, func(script string) *bundle {
			b := newBundle(t, script)
			b.globals = []string{"--systemd-cgroup"}
			return b
		})
	})
}

// cgroupDirs returns the container's own directories, by controller; "" is the unified hierarchy.
func (b *bundle) cgroupDirs() map[string]string {
	dirs, err := cgroups.ParseCgroupFile(fmt.Sprintf("/proc/%d/cgroup", b.inspect().Pid))
	testbed.Must(b.t, err)
	for controller, path := range dirs {
		dirs[controller] = filepath.Join("/sys/fs/cgroup", controller, path)
		if !strings.Contains(path, b.id) || !exists(dirs[controller]) {
			delete(dirs, controller)
		}
	}
	if len(dirs) == 0 {
		b.t.Fatal("the container has no cgroup of its own")
	}
	return dirs
}

// hasLimits checks the container's limits, in whichever version of cgroups the machine has.
func (b *bundle) hasLimits(memory, pids, quota int) {
	b.t.Helper()
	dirs := b.cgroupDirs()
	files := []string{dirs["memory"] + "/memory.limit_in_bytes", dirs["pids"] + "/pids.max", dirs["cpu"] + "/cpu.cfs_quota_us"}
	if cgroups.IsCgroup2UnifiedMode() {
		files = []string{dirs[""] + "/memory.max", dirs[""] + "/pids.max", dirs[""] + "/cpu.max"}
	}
	for i, want := range []int{memory, pids, quota} {
		equal(b.t, files[i], strings.Fields(testbed.ReadFile(b.t, files[i]))[0], fmt.Sprint(want))
	}
}

func (b *bundle) limitMemory(bytes int64) {
	b.resources().Memory = &specs.LinuxMemory{Limit: &bytes, Swap: &bytes}
}

func TestResourcesAndUpdate(t *testing.T) {
	eachDriver(t, func(t *testing.T, newBundle func(string) *bundle) {
		b := newBundle(idle)
		b.limitMemory(64 * mebibyte)
		b.resources().Pids = &specs.LinuxPids{Limit: new(int64(20))}
		b.resources().CPU = &specs.LinuxCPU{Quota: new(int64(90000)), Period: new(uint64(100000))}
		b.up().hasLimits(64*mebibyte, 20, 90000)

		b.globals = nil // the driver is part of the state
		b.lockrun("update", "--memory", "32M", "--pids-limit", "30", b.id).ok()
		b.hasLimits(32*mebibyte, 30, 90000)
		update := b.command("update", "--resources", "-", b.id)
		update.Stdin = strings.NewReader(`{"memory": {"limit": 0, "reservation": 0, "kernel": 0}, "pids": {"limit": 0},
			"cpu": {"shares": 0, "quota": 80000, "period": 0}, "blockIO": {"weight": 0}}`)
		equal(t, "warnings for Docker's zeros", finish(t, update).ok().Stderr, "")
		b.hasLimits(32*mebibyte, 30, 80000)

		var event struct{ Data types.Stats }
		b.lockrun("events", "--stats", b.id).decode(&event)
		equal(t, "pids", event.Data.Pids, types.Pids{Current: 2, Limit: 30})

		dirs := b.cgroupDirs()
		b.lockrun("delete", "--force", b.id).ok()
		for _, dir := range dirs {
			equal(t, dir+" exists", exists(dir), false)
		}
	})
}

// Podman sends all of a container's resources with each update.
func TestUpdateWarnsOnlyOfChangedDeviceRules(t *testing.T) {
	needRoot(t)
	b := newBundle(t, idle).up()
	update := func() outcome {
		testbed.WriteFile(t, b.dir+"/resources.json", toJSON(t, b.resources()), 0o644)
		return b.lockrun("update", "--resources", "resources.json", b.id).ok()
	}
	equal(t, "device rules", len(b.resources().Devices), 1)
	equal(t, "warnings of two updates", update().Stderr+update().Stderr, "")
	b.resources().Devices[0].Allow = true
	update().says("device rules cannot be updated")
}

// On v1, such a container is not in the hierarchy of devices.
func TestContainerWithoutADeviceFilter(t *testing.T) {
	needRoot(t)
	for _, end := range [][]string{{"kill", "--all", "ID", "TERM"}, {"kill", "ID", "KILL"}, {"delete", "--force", "ID"}} {
		b, other := newBundle(t, "sleep 1000 & echo ready; exec sleep 1000"), newBundle(t, "true")
		b.dropNamespace(specs.PIDNamespace)
		b.Linux.Resources, b.Linux.CgroupsPath = nil, b.id
		var pids []int
		b.up().lockrun("ps", "--format", "json", b.id).decode(&pids)
		equal(t, "processes", len(pids), 2)
		dirs := b.cgroupDirs()
		other.Linux.CgroupsPath = b.id
		other.run().fails("not empty")
		b.lockrun("events", "--stats", b.id).shows(`"current":2`)
		b.lockrun("pause", b.id).ok()
		if end[0] == "kill" {
			b.lockrun("resume", b.id).ok()
		}
		end[slices.Index(end, "ID")] = b.id
		b.lockrun(end...).ok()
		testbed.WaitFor(t, "both processes to end", func() bool { return !alive(pids[0]) && !alive(pids[1]) })
		b.lockrun("delete", "--force", b.id).ok()
		for _, dir := range dirs {
			equal(t, dir+" exists", exists(dir), false)
		}
	}
}

// Read-only cgroups stand in for those of an ordinary user who has none delegated.
func TestRootlessContainerWithNeitherCgroupNorPidNamespace(t *testing.T) {
	needRoot(t)
	testbed.Must(t, unix.Mount("/sys/fs/cgroup", "/sys/fs/cgroup", "", unix.MS_BIND|unix.MS_REC, ""))
	t.Cleanup(func() { testbed.Must(t, unix.Unmount("/sys/fs/cgroup", unix.MNT_DETACH)) })
	testbed.Must(t, unix.MountSetattr(unix.AT_FDCWD, "/sys/fs/cgroup", unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}))
	for _, end := range [][]string{{"kill", "--all"}, {"delete", "--force"}} {
		b := newBundle(t, "echo ready; exec sleep 1000")
		b.dropNamespace(specs.PIDNamespace)
		b.Linux.Resources, b.globals = nil, []string{"--rootless", "true"}
		b.detached("run", "--detach", b.id).ok().says("reach only its first process")
		pid := b.inspect().Pid
		b.exec("echo runs").prints("runs")
		for _, verb := range []string{"ps", "pause", "events"} {
			b.lockrun(verb, b.id).fails("no cgroup of its own")
		}
		equal(t, "warnings", b.lockrun(append(end, b.id)...).ok().Stderr, "")
		testbed.WaitFor(t, "the process to end", func() bool { return !alive(pid) })
	}
}

func TestCgroupManagerOption(t *testing.T) {
	finish(t, testbed.Lockrun(t, "--cgroup-manager", "other", "list")).fails("invalid --cgroup-manager")
	finish(t, testbed.Lockrun(t, "--cgroup-manager=cgroupfs", "--systemd-cgroup", "list")).fails("conflicts")
	eachDriver(t, func(t *testing.T, newBundle func(string) *bundle) {
		b, manager := newBundle(idle), filepath.Base(t.Name())
		b.globals = []string{"--cgroup-manager", manager}
		for _, dir := range b.up().cgroupDirs() {
			equal(t, dir+" is a scope", strings.HasSuffix(dir, ".scope"), manager == "systemd")
		}
	})
}

func TestUnifiedResources(t *testing.T) {
	if !cgroups.IsCgroup2UnifiedMode() {
		b := newBundle(t, "true")
		b.resources().Unified = map[string]string{"pids.max": "9"}
		b.run().fails("cgroup v1")
		return
	}
	eachDriver(t, func(t *testing.T, newBundle func(string) *bundle) {
		b := newBundle(idle)
		b.resources().Unified = map[string]string{"memory.high": "33554432", "pids.max": "9"}
		b.up().exec("cd /sys/fs/cgroup; cat memory.high pids.max; " + writable(".")).prints("33554432 9")
		b = newBundle("true")
		b.resources().Unified = map[string]string{"memory.nope": "1"}
		b.run().fails("memory.nope")
	})
}

func TestCgroupsPath(t *testing.T) {
	eachDriver(t, func(t *testing.T, newBundle func(string) *bundle) {
		b, other := newBundle(idle), newBundle("true")
		name := "named-" + b.id
		if b.Linux.CgroupsPath = name; b.globals != nil {
			b.Linux.CgroupsPath, name = ":named:"+b.id, name+".scope"
		}
		for _, dir := range b.up().cgroupDirs() {
			equal(t, "the cgroup's name", filepath.Base(dir), name)
		}
		other.Linux.CgroupsPath = b.Linux.CgroupsPath
		other.run().fails("not empty")
		b.is(specs.StateRunning)
	})
}

func TestSmallestLimits(t *testing.T) {
	eachDriver(t, func(_ *testing.T, newBundle func(string) *bundle) {
		b := newBundle("echo runs; sleep 0 & wait")
		b.limitMemory(mebibyte)
		b.resources().Pids = &specs.LinuxPids{Limit: new(int64(1))}
		result := b.run().fails("can't fork")
		equal(b.t, "output", result.Stdout, "runs\n")
	})
}

func TestOutOfMemoryEvent(t *testing.T) {
	needCgroups(t)
	b := newBundle(t, idle).withProbe()
	b.limitMemory(16 * mebibyte)
	events := testbed.Start(t, b.up().command("events", "--interval", "300ms", b.id))
	events.Await(`"type":"stats"`)
	b.lockrun("exec", b.id, "probe", "hog").exits(137)
	events.Await(`"type":"oom"`)
	b.lockrun("delete", "--force", b.id).ok()
	outcome{events.Wait(), t}.ok()
}

func TestPauseAndResume(t *testing.T) {
	eachDriver(t, func(t *testing.T, newBundle func(string) *bundle) {
		b := newBundle(idle).up()
		b.lockrun("resume", b.id).fails("not paused")
		b.lockrun("pause", b.id).ok()
		b.lockrun("kill", b.id).ok()
		b.exec("true").fails("paused")
		b.is("paused") // it has not acted on the signal
		b.lockrun("resume", b.id).ok()
		b.awaitStop()

		b = newBundle(idle).up()
		pid := b.inspect().Pid
		b.lockrun("pause", b.id).ok()
		b.lockrun("delete", "--force", b.id).ok()
		equal(t, "alive", alive(pid), false)
	})
}

func TestExecInAChildCgroup(t *testing.T) {
	needCgroups(t)
	b := newBundle(t, idle).up()
	flag := "child"
	dir, unified := b.cgroupDirs()[""]
	if !unified {
		flag, dir = "pids:child", b.cgroupDirs()["pids"]
	}
	b.exec("true", "--cgroup", flag).fails("child")
	b.exec("true", "--cgroup", "..").fails("bad sub cgroup path")
	testbed.Must(t, os.Mkdir(dir+"/child", 0o755))
	b.exec("grep -c /child /proc/self/cgroup", "--cgroup", flag).prints("1")
}

func TestExecFollowsTheFirstProcess(t *testing.T) {
	needGuest(t)
	b := newBundle(t, idle).up()
	own := b.cgroupDirs()[""]
	moved := own + "-moved"
	testbed.Must(t, os.Mkdir(moved, 0o755))
	for pid := range strings.FieldsSeq(testbed.ReadFile(t, own+"/cgroup.procs")) {
		testbed.Must(t, os.WriteFile(moved+"/cgroup.procs", []byte(pid), 0))
	}
	testbed.Must(t, os.Remove(own))
	b.exec("cat /proc/self/cgroup").shows("-moved")
	b.lockrun("delete", "--force", b.id).ok()
	testbed.Must(t, cgroups.RemovePath(moved))
}

func TestUpdateBelowUsageIsRefusedIfTheConfigAsks(t *testing.T) {
	needCgroups(t)
	b := newBundle(t, idle)
	b.limitMemory(64 * mebibyte)
	b.resources().Memory.CheckBeforeUpdate = new(true)
	b.up().lockrun("update", "--memory", "4k", b.id).fails("usage")
	b.is(specs.StateRunning)
}

func TestEchoRunsInHalfAMebibyte(t *testing.T) {
	needCgroups(t)
	b := newBundle(t, "")
	b.Process.Args = []string{"/bin/busybox", "echo", "fits"}
	b.limitMemory(mebibyte / 2)
	b.run().prints("fits")
}
