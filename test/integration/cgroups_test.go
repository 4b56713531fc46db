package integration

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/test/testbed"
)

const cgroupRoot = "/sys/fs/cgroup"

func isUnified() bool {
	var stat unix.Statfs_t
	return unix.Statfs(cgroupRoot, &stat) == nil && stat.Type == unix.CGROUP2_SUPER_MAGIC
}

func ownCgroup(controller string) string {
	if isUnified() {
		controller = ""
	}
	content, _ := os.ReadFile("/proc/self/cgroup")
	for line := range strings.Lines(string(content)) {
		if fields := strings.SplitN(strings.TrimSpace(line), ":", 3); fields[1] == controller {
			return filepath.Join(cgroupRoot, controller, fields[2])
		}
	}
	return ""
}

// cgroupsBeneath lists the cgroups whose names contain a word.
func cgroupsBeneath(top, word string) (dirs []string) {
	_ = filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != top && strings.Contains(entry.Name(), word) {
			dirs = append(dirs, path)
		}
		return nil
	})
	return dirs
}

func setCgroup(t *testing.T, dir, file, value string) {
	t.Helper()
	testbed.Must(t, os.WriteFile(dir+"/"+file, []byte(value), 0))
}

func makeCgroup(t *testing.T, dir string) string {
	t.Helper()
	testbed.Must(t, os.Mkdir(dir, 0o755))
	t.Cleanup(func() { testbed.WaitFor(t, dir+" to be empty", func() bool { return unix.Rmdir(dir) == nil }) })
	return dir
}

// childCgroup creates a cgroup with a controller, beneath the test's own. On cgroup v2 the test process must
// first move to a leaf cgroup, so no other test may be running.
func childCgroup(t *testing.T, controller string) string {
	t.Helper()
	own := ownCgroup(controller)
	if unix.Access(own, unix.W_OK) != nil {
		t.Skip("this user cannot make a cgroup")
	}
	if isUnified() {
		if strings.TrimSpace(testbed.ReadFile(t, own+"/cgroup.procs")) != strconv.Itoa(os.Getpid()) {
			t.Skip("the tests share their cgroup with other processes")
		}
		setCgroup(t, makeCgroup(t, own+"/tests"), "cgroup.procs", "0")
		t.Cleanup(func() {
			setCgroup(t, own, "cgroup.subtree_control", "-memory -pids")
			setCgroup(t, own, "cgroup.procs", "0")
		})
		setCgroup(t, own, "cgroup.subtree_control", "+memory +pids")
	}
	return makeCgroup(t, fmt.Sprintf("%s/test-caller-%d", own, os.Getpid()))
}

// placements are the ways to start lockrun in the cgroup $0.
var placements = map[string]string{
	"alone":     `echo 0 > "$0/cgroup.procs" && exec "$@"`,
	"populated": `echo 0 > "$0/cgroup.procs" && "$@"; exit $?`,
}

func wantCgroupAsItWas(t *testing.T, dir string) {
	t.Helper()
	if left := cgroupsBeneath(dir, ""); len(left) > 0 {
		t.Errorf("cgroups left behind: %q", left)
	}
	if enabled, _ := os.ReadFile(dir + "/cgroup.subtree_control"); strings.TrimSpace(string(enabled)) != "" {
		t.Errorf("controllers left enabled: %s", enabled)
	}
}

func TestSandboxStaysWithinTheCallersMemory(t *testing.T) {
	for name, placement := range placements {
		t.Run(name, func(t *testing.T) {
			c, dir := newSerialCaller(t), childCgroup(t, "memory")
			if isUnified() {
				setCgroup(t, dir, "memory.max", "64M")
				setCgroup(t, dir, "memory.swap.max", "0")
			} else {
				setCgroup(t, dir, "memory.limit_in_bytes", "64M")
				setCgroup(t, dir, "memory.swappiness", "0")
			}
			c.probeInside([]string{"-m", "1G"}, "use", "128").prints("ok\n")
			c.wrapper = []string{"sh", "-c", placement, dir}
			c.probeInside(nil, "use", "128").exits(137)
			o := c.probeInside([]string{"-m", "1G"}, "use", "128").exits(137)
			o.check(!strings.Contains(o.Stderr, "allow more with -m"), "no advice to raise a limit that was not reached")
			wantCgroupAsItWas(t, dir)
		})
	}
}

func TestSandboxStaysWithinTheCallersProcessCap(t *testing.T) {
	for name, placement := range placements {
		t.Run(name, func(t *testing.T) {
			c, dir := newSerialCaller(t), childCgroup(t, "pids")
			setCgroup(t, dir, "pids.max", "60")
			c.wrapper = []string{"sh", "-c", placement, dir}
			for _, options := range [][]string{nil, {"--pids", "500"}} {
				o := c.probeInside(options, "fork", "100", "0").exits(1)
				count, _ := strconv.Atoi(strings.TrimSpace(o.Stdout))
				o.check(count > 0 && count < 60, "fewer than 60 children")
			}
			wantCgroupAsItWas(t, dir)
		})
	}
}

func TestLimitFromAnyUnifiedCgroup(t *testing.T) {
	if !isUnified() {
		t.Skip("needs cgroup v2")
	}
	for _, test := range []struct{ placement, callersLimit, method string }{
		{"alone", "max", "cgroup2"},
		{"alone", "1G", "cgroup2"},
		{"populated", "max", "cgroup2"},
		{"populated", "1G", "sampling"},
	} {
		t.Run(test.placement+" under "+test.callersLimit, func(t *testing.T) {
			c, dir := newSerialCaller(t), childCgroup(t, "memory")
			setCgroup(t, dir, "memory.max", test.callersLimit)
			c.wrapper = []string{"sh", "-c", placements[test.placement], dir}
			o, r := c.runForResult("oom", c.probe([]string{"-m", "32M"}, "use", "96", "60")...)
			named := slices.ContainsFunc(r.Degraded, func(line string) bool { return strings.Contains(line, "--memory") })
			o.check(r.Enforced.Limits == test.method && named == (test.method == "sampling"), "%s in %+v", test.method, r)
			wantCgroupAsItWas(t, dir)
		})
	}
}

func TestKilledLockrunRestoresItsLoneCgroup(t *testing.T) {
	c, dir := newSerialCaller(t), childCgroup(t, "memory")
	c.wrapper = []string{"sh", "-c", placements["alone"], dir}
	process := testbed.Start(t, c.lockrun(shell("echo ready; sleep 600", "-m", "64M")...))
	process.Await("ready")
	if len(cgroupsBeneath(dir, "")) == 0 {
		t.Error("lockrun made no cgroup beneath its own")
	}
	process.Signal(unix.SIGKILL)
	process.Wait()
	testbed.WaitFor(t, "the cgroups to go", func() bool { return len(cgroupsBeneath(dir, "")) == 0 })
	wantCgroupAsItWas(t, dir)
}

func TestCommandCannotRaiseItsLimits(t *testing.T) {
	c := newCaller(t)
	const raise = `for file in $(find /sys/fs/cgroup -name pids.max); do echo max > $file; done; ulimit -p unlimited; exec "$0" fork 20 0`
	c.run(append(shell(raise, "-m", "256M", "--pids", "8", "-u", "0", "-r", c.probePath()), c.probePath())...).hasStdout("7\n")
}
