package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/test/testbed"
)

func TestDefaultProfileIsAnAllowList(t *testing.T) {
	c := newCaller(t)
	c.probeOutside("user-namespace").prints("ok\n")
	c.probeInside(nil, "user-namespace").prints("EPERM\n")
	c.probeInside(nil, "syscall", "1000").prints("ENOSYS\n")
	c.probeInside(c.allowAll(), "user-namespace").prints("ok\n")
}

func TestCallsNewerThanTheProfileGetENOSYS(t *testing.T) {
	c := newCaller(t)
	profile := []string{"--seccomp", c.write("old.json", `{"defaultAction": "SCMP_ACT_ERRNO", "syscalls": [{"action": "SCMP_ACT_ALLOW",
		"names": ["execve", "brk", "arch_prctl", "mmap", "mprotect", "getpid", "write", "exit_group", "getrandom"]}]}`)}
	for number, want := range map[int]string{unix.SYS_GETPGID: "EPERM\n", unix.SYS_PIDFD_OPEN: "ENOSYS\n"} {
		c.probeInside(nil, "syscall", strconv.Itoa(number)).prints("ok\n")
		c.probeInside(profile, "syscall", strconv.Itoa(number)).prints(want)
	}
}

func TestProfileActions(t *testing.T) {
	c := newCaller(t)
	withAction := func(action string) outcome {
		t.Helper()
		c.write("profile.json", `{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": ["getpgid"], `+action+`}]}`)
		return c.probeInside([]string{"--seccomp", "profile.json"}, "syscall", strconv.Itoa(unix.SYS_GETPGID))
	}
	withAction(fmt.Sprintf(`"action": "SCMP_ACT_ERRNO", "errnoRet": %d`, unix.EDOM)).prints("EDOM\n")
	withAction(`"action": "SCMP_ACT_KILL_PROCESS"`).exits(128 + int(unix.SIGSYS)).says("--seccomp")
}

func TestProfileTyposAreReported(t *testing.T) {
	c := newCaller(t)
	getpgid := strconv.Itoa(unix.SYS_GETPGID)
	withRule := func(rule string) []string {
		return []string{"--seccomp", c.write("profile.json", `{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"action": "SCMP_ACT_ERRNO", `+rule+`}]}`)}
	}
	for _, name := range []string{`"getpgdi"`, `"getpgid "`, `"GETPGID"`} {
		profile := withRule(`"names": [` + name + `]`)
		c.probeInside(profile, "syscall", getpgid).prints("ok\n").hasInStderr("degraded: ").hasInStderr(name)
		c.inside("echo ran", append(profile, "--strict")...).isRefused("--strict")
	}
	c.probeInside(withRule(`"nmaes": ["getpgid"]`), "syscall", getpgid).prints("ok\n").says(`"nmaes"`)

	// These are no typos: another machine's call, one newer than libseccomp, and Podman's key.
	sound := c.probeInside(withRule(`"names": ["getpgid", "s390_runtime_instr", "listns"], "errno": "EPERM"`), "syscall", getpgid).prints("EPERM\n")
	sound.check(!strings.Contains(sound.Stderr, "--seccomp"), "no report of the profile")
}

func (c *caller) cacheEntries() []string {
	c.t.Helper()
	entries, err := filepath.Glob(c.top + "/data/cache/seccomp*/*")
	testbed.Must(c.t, err)
	return entries
}

func TestDamagedCacheEntryIsNotTrusted(t *testing.T) {
	c := newCaller(t)
	c.setenv("LOCKRUN_HOME", c.top+"/data")
	c.probeInside(c.allowAll(), "user-namespace").prints("ok\n")
	permissive := c.cacheEntries()
	c.probeInside(nil, "user-namespace").prints("EPERM\n")
	entries := slices.DeleteFunc(c.cacheEntries(), func(path string) bool { return slices.Contains(permissive, path) })
	if len(permissive) != 1 || len(entries) != 1 {
		t.Fatalf("want an entry for each profile, have %q and %q", permissive, entries)
	}
	good, other := testbed.ReadFile(t, entries[0]), testbed.ReadFile(t, permissive[0])
	for _, damaged := range []string{"", good[:len(good)/2], good[:len(good)-1] + "\x55", other, good[:32] + other[32:]} {
		testbed.WriteFile(t, entries[0], damaged, 0o600)
		c.probeInside(nil, "user-namespace").prints("EPERM\n")
		c.wantFile(entries[0], good)
	}
}

func TestCacheCannotBeWrittenFromTheSandbox(t *testing.T) {
	c := newCaller(t)
	c.setenv("LOCKRUN_HOME", c.top+"/data")
	c.inside("mkdir -p data/cache/planted", "-w", c.top, "-C", c.top).fails("Read-only")
	before := snapshot(t, c.top+"/data/cache")
	for _, options := range [][]string{{"-w", c.top, "-C", c.top}, {"-w", c.top + ":/alias", "-C", "/alias"}} {
		c.inside("touch data/other", options...).exits(0)
		for _, script := range []string{"for entry in data/cache/*/*; do echo > $entry; done", "mv data/cache data/old", "mv data old"} {
			c.inside(script, options...).fails("")
		}
	}
	c.inside("touch /entries/planted", "-w", filepath.Dir(c.cacheEntries()[0])+":/entries").fails("Read-only")
	wantUnchanged(t, c.top+"/data/cache", before)
}

func TestRunsWithoutAUsableCache(t *testing.T) {
	c := newCaller(t)
	c.setenv("LOCKRUN_HOME", os.DevNull+"/data")
	c.probeInside([]string{"-w", "."}, "user-namespace").prints("EPERM\n").saysNothing()
}

func TestAnotherBuildsCacheEntryIsNotTrusted(t *testing.T) {
	c := newCaller(t)
	c.setenv("LOCKRUN_HOME", c.top+"/data")
	other := c.writeProgram(c.top+"/other", testbed.ReadFile(t, testbed.Binary(t)))
	c.outside(other + " -- true").exits(0)
	entry := c.cacheEntries()[0]
	others := testbed.ReadFile(t, entry)
	c.run("--", "true").exits(0)
	if len(c.cacheEntries()) != 2 || testbed.ReadFile(t, entry) != others {
		t.Errorf("want an entry of its own beside the other build's, got %q", c.cacheEntries())
	}
}

func TestReadOnlyCacheOnlyCostsTime(t *testing.T) {
	c := newCaller(t)
	c.setenv("LOCKRUN_HOME", c.top+"/data")
	c.probeInside(c.allowAll(), "user-namespace").prints("ok\n")
	cache := c.top + "/data/cache"
	before := snapshot(t, cache)
	c.afterMounting("mount --bind -o ro " + cache + " " + cache)
	c.probeInside(nil, "user-namespace").prints("EPERM\n")
	c.probeInside(c.allowAll(), "user-namespace").prints("ok\n")
	wantUnchanged(t, cache, before)
}
