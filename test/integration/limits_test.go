package integration

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/test/testbed"
)

// mustGetCgroup reports whether this host is known to let lockrun make a cgroup.
func mustGetCgroup() bool {
	scenario := testbed.Scenario()
	return scenario == "root" || scenario == "user" || scenario == "" && isRoot() && !isUnified() && unix.Access(ownCgroup("memory"), unix.W_OK) == nil
}

// wantEnforced checks that a cgroup enforced an option, or that the weaker method was named.
func wantEnforced(o outcome, r result, option, weaker string) {
	o.t.Helper()
	degraded := strings.Join(r.Degraded, "; ")
	if strings.HasPrefix(r.Enforced.Limits, "cgroup") {
		o.check((r.Enforced.Limits == "cgroup2") == isUnified() && !strings.Contains(degraded, option), "this host's kind of cgroup in %+v", r)
		o.check(testbed.Scenario() != testbed.NoCgroup, "no cgroup in %+v", r)
		return
	}
	o.check(!mustGetCgroup(), "a cgroup in %+v", r)
	o.check(r.Enforced.Limits == weaker && strings.Contains(degraded, option), "%s enforced by %s in %+v", option, weaker, r)
	o.hasInStderr("lockrun: degraded: " + degraded + "\n")
}

// The guests have swap, into which the command would otherwise fit.
func TestMemoryLimit(t *testing.T) {
	c := newCaller(t)
	o, r := c.runForResult("oom", c.probe([]string{"-m", "32M"}, "use", "96", "60")...)
	o.exits(137).hasStdout("").says("out of memory", "32M", "-m")
	wantEnforced(o, r, "--memory", "sampling")
	c.probeInside([]string{"-m", "256M"}, "use", "96", "1").prints("ok\n").saysNothing()
}

func TestMemoryLimitCoversTheWholeTree(t *testing.T) {
	c := newCaller(t)
	script := fmt.Sprintf(`for i in 1 2 3 4; do (%s use 24 60 || kill -9 $$) & done; wait`, c.probePath())
	o, _ := c.runForResult("oom", shell(script, "-m", "64M", "-r", c.probePath())...)
	o.exits(137).says("out of memory")
}

func TestMemoryLimitCoversPrivateSpace(t *testing.T) {
	c := newCaller(t)
	o, _ := c.runForResult("oom", shell("head -c 96M /dev/zero > /tmp/file && sleep 60", "-m", "32M")...)
	o.exits(137).says("out of memory")
}

func TestMemoryLimitIgnoresAddressSpace(t *testing.T) {
	newCaller(t).probeInside([]string{"-m", "256M"}, "reserve", "65536").prints("ok\n")
}

func TestMemoryLimitTooSmallToStart(t *testing.T) {
	o, _ := newCaller(t).runForResult("oom", "-m", "512", "--", "sleep", "60")
	o.exits(137).says("out of memory", "-m")
}

func TestEchoRunsInHalfAMebibyte(t *testing.T) {
	if !mustGetCgroup() {
		t.Skip("needs a memory cgroup")
	}
	busybox := testbed.Busybox(t) + "/bin/busybox"
	o, r := newSerialCaller(t).runForResult("exit", "-m", "512k", "-r", busybox, "--", busybox, "echo", "fits")
	wantEnforced(o.prints("fits\n"), r, "--memory", "")
}

func TestPidsLimit(t *testing.T) {
	c := newCaller(t)
	o, r := c.runForResult("exit", c.probe([]string{"--pids", "8"}, "fork", "20")...)
	o.exits(1).hasStdout("7\n").says("8 processes", "--pids")
	wantEnforced(o, r, "--pids", "rlimit")
	c.probeInside(nil, "fork", "20").prints("20\n")
	c.run("--pids", "1", "--", "echo", "alone").prints("alone\n")
}

func TestPidsAreCappedByDefault(t *testing.T) {
	c := newCaller(t)
	limit := max(1024, 64*runtime.NumCPU())
	o, r := c.runForResult("exit", c.probe(nil, "fork", fmt.Sprint(limit+8))...)
	o.exits(1).hasStdout(fmt.Sprintln(limit-1)).check(len(r.Degraded) == 0, "nothing degraded in %+v", r)
	if r.Enforced.Limits != "rlimit" { // a sampler may be too slow for so many
		o.says("--pids")
	}
}

func TestCPUsLimit(t *testing.T) {
	c := newCaller(t)
	args := c.probe([]string{"--cpus", "0.1"}, "spin", "300")
	if o := c.run("--cpus", "0.1", "--", "true"); o.Code != 0 || testbed.Scenario() == testbed.NoCgroup {
		o.isRefused("--cpus", "cgroup").check(!mustGetCgroup(), "a cgroup")
		return
	}
	o, r := c.runForResult("exit", args...)
	o.prints("ok\n").check(r.WallMillis > 2000, "300 ms of work to be spread over about 3 s: %+v", r)
	c.inside("cd /sys/fs/cgroup; cat cpu.max || echo $(cat cpu/cpu.cfs_quota_us cpu/cpu.cfs_period_us)", "--cpus", "0.5").prints("50000 100000\n")
}

func TestCPUTimeLimit(t *testing.T) {
	t.Parallel()
	for name, script := range map[string]string{
		"one process":    "trap '' XCPU TERM; while :; do :; done",
		"short children": "while :; do $0 spin 50; done",
		"orphans":        "while :; do ($0 spin 50 &) | cat; done",
	} {
		t.Run(name, func(t *testing.T) {
			c := newCaller(t)
			o, r := c.runForResult("cpu-time", append(shell(script, "--cpu-time", "0.5", "-r", c.probePath()), c.probePath())...)
			o.exits(124).says("--cpu-time").check(r.CPUMillis >= 500, "at least 500 ms used in %+v", r)
			wantEnforced(o, r, "--cpu-time", "sampling")
		})
	}
}

func TestCPUTimeIgnoresSleep(t *testing.T) {
	newCaller(t).run("--cpu-time", "2", "--", "sleep", "2.5").exits(0)
}

func TestDiskLimit(t *testing.T) {
	c := newCaller(t)
	for _, dir := range []string{"/tmp", "/dev/shm", "$HOME", "/var/tmp"} {
		c.inside("head -c 3M /dev/zero > "+dir+"/file", "--disk", "2M").fails("No space left").says("2M", "--disk")
	}
	const twoFiles = "head -c 1536K /dev/zero > /tmp/file && echo first && head -c 1536K /dev/zero > /dev/shm/file"
	c.inside(twoFiles, "--disk", "2M").hasStdout("first\n").fails("No space left")
	c.inside(twoFiles, "--disk", "4M").prints("first\n")
	c.inside("head -c 3M /dev/zero > file", "--disk", "2M", "-w", ".").exits(0)
	c.inside("df --output=size -BG /tmp | tail -n 1 | tr -dc 0-9 | grep -qx '[12]'").exits(0)
}

// An empty file takes none of the space, but the kernel's memory for it must be bounded too.
func TestDiskLimitCoversEmptyFiles(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	const create = "cd /tmp && seq 20000 | xargs touch 2> /dev/null || touch last"
	c.inside(create, "--disk", "1M").fails("No space left")
	c.inside(create, "--disk", "64M").exits(0)
}

func TestTimeout(t *testing.T) {
	c := newCaller(t)
	seconds := "1"
	if testing.Short() {
		seconds = "5"
	}
	sleep := uniqueSleep()
	o, r := c.runForResult("timeout", shell("trap '' TERM; echo so far; setsid "+sleep+" & "+sleep, "-t", seconds)...)
	o.exits(124).hasStdout("so far\n").says("timed out", "-t").check(r.WallMillis >= 1000, "the time to have passed in %+v", r)
	o.check(len(processesRunning(sleep)) == 0, "no survivor")
	c.inside("kill -STOP $$", "-t", "0.5").exits(124)
	c.inside("exit 3", "-t", "1h").exits(3).saysNothing()
}

func TestMaxOutput(t *testing.T) {
	c := newCaller(t)
	o, r := c.runForResult("exit", shell("printf head; head -c 1M /dev/zero; printf tail; printf 12345678 >&2; exit 3", "--max-output", "8")...)
	o.exits(3).hasStdout("headtail").hasInStderr("12345678").says("1048576 bytes", "--max-output").
		check(r.OutputTruncated && fmt.Sprint(r.LimitsReached) == "[max-output]", "the cut to be flagged")

	o, r = c.runForResult("exit", shell("printf 12345678", "--max-output", "8")...)
	o.prints("12345678").saysNothing().check(!r.OutputTruncated, "no cut to be flagged")

	c.inside("printf 'head, then tail' >&2", "--max-output", "8").hasInStderr("headtail")

	o, r = c.runForResult("exit", shell("yes | head -c 8M", "--max-output", "1K")...)
	o.prints(strings.Repeat("y\n", 512)).check(r.OutputTruncated, "the cut to be flagged")

	o, r = c.runForResult("timeout", "--max-output", "1K", "-t", "3", "--", "yes")
	o.check(len(o.Stdout) == 1024 && r.OutputTruncated, "1024 bytes, flagged as cut")
}

func TestStrict(t *testing.T) {
	c := newCaller(t)
	c.inside("echo ran", "--strict").prints("ran\n")
	for _, options := range [][]string{{"-m", "256M"}, {"--pids", "50"}, {"--cpu-time", "60"}, hostNetwork} {
		_, r := c.runForResult("exit", shell("true", options...)...)
		strict := c.inside("echo ran", append(options, "--strict")...)
		if len(r.Degraded) == 0 {
			strict.prints("ran\n").check(strict.Stderr == "", "nothing on stderr")
		} else {
			strict.isRefused("--strict", r.Degraded[0])
		}
	}
}

func TestFilesystemThatCannotBeIDMapped(t *testing.T) {
	needRoot(t)
	c := newCaller(t)
	dir := c.mkdir(c.top + "/ramfs")
	c.afterMounting("mount -t ramfs ramfs " + dir)
	o, r := c.runForResult("exit", shell("touch "+dir+"/file && cat && cat /proc/vmallocinfo", "-w", dir)...)
	o.prints("").hasInStderr("degraded: ").check(len(r.Degraded) == 1 && strings.Contains(r.Degraded[0], dir), "the path named in %+v", r)
	c.inside("echo ran", "-w", dir, "--strict").isRefused("--strict", "id-mapped")

	input := c.write(c.top+"/input", "text")
	c.outside("chmod 600 " + input).exits(0)
	c.wrapper = append([]string{"sh", "-c", `exec "$@" < ` + input, "sh"}, c.wrapper...)
	c.inside("cat", "-w", dir).prints("text")
}
