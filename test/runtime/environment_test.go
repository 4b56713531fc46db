package runtime_test

// Podman passes its whole environment to create and exec, and little more than XDG_RUNTIME_DIR to the other commands.

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/test/testbed"
)

// withDefaultRoot leaves the place of the state to lockrun, and makes the standard place a directory of the test.
// It returns an environment that has LOCKRUN_HOME, and one that has nothing of use but that place.
func (b *bundle) withDefaultRoot() (full, bare []string) {
	runtimeDir := b.dir + "/run"
	testbed.Must(b.t, os.Mkdir(runtimeDir, 0o755))
	if isRoot {
		testbed.Must(b.t, unix.Mount(runtimeDir, "/run", "", unix.MS_BIND, ""))
		b.t.Cleanup(func() { testbed.Must(b.t, unix.Unmount("/run", unix.MNT_DETACH)) })
	}
	b.state, b.globals = runtimeDir+"/lockrun", []string{"--root", ""}
	b.t.Cleanup(func() { b.globals = nil })
	return []string{"XDG_RUNTIME_DIR=" + runtimeDir, "LOCKRUN_HOME=" + b.dir + "/home"},
		[]string{"XDG_RUNTIME_DIR=" + runtimeDir, "LOCKRUN_HOME=", "PATH=", "HOME=", "XDG_CACHE_HOME=" + b.dir + "/other"}
}

func TestCallsNeedNotShareTheirEnvironment(t *testing.T) {
	b := newBundle(t, idle)
	b.Linux.Seccomp = &specs.LinuxSeccomp{DefaultAction: specs.ActAllow, Syscalls: []specs.LinuxSyscall{{Names: []string{"swapon"}, Action: specs.ActErrno}}}
	full, bare := b.withDefaultRoot()
	b.env = full
	b.create().ok()
	b.env = bare
	b.lockrun("start", b.id).ok()
	b.awaitOutput("ready")
	equal(t, "start compiled the filter again", exists(b.dir+"/other"), false)
	if isRoot {
		b.lockrun("ps", b.id).shows("sleep 1000") // which needs a PATH
	}
	b.env = append(full, "LOCKRUN_HOME="+b.dir+"/elsewhere")
	b.exec("echo found").prints("found")
	b.env = bare
	b.lockrun("delete", "--force", b.id).ok()
	b.isGone()
}

func TestContainersInLockrunHomeAreFound(t *testing.T) {
	b, newer := newBundle(t, idle), newBundle(t, idle)
	b.env, _ = b.withDefaultRoot()
	newer.env, newer.globals, newer.state = b.env, b.globals, b.state
	newer.up()

	b.state, b.globals = b.dir+"/home/containers", nil
	b.create().ok()
	b.globals = newer.globals
	b.lockrun("list", "--quiet").prints(min(b.id, newer.id) + " " + max(b.id, newer.id))
	b.lockrun("create", b.id).fails("already exists")
	b.lockrun("start", b.id).ok()
	b.exec("echo found").prints("found")
	for _, c := range []*bundle{b, newer} {
		c.lockrun("delete", "--force", c.id).ok()
		c.isGone()
	}
}

func TestLockrunHomeServesACallerWithNoOtherPlace(t *testing.T) {
	b := newBundle(t, "true")
	b.env, _ = b.withDefaultRoot()
	if isRoot {
		testbed.Must(t, unix.Mount("", "/run", "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY, ""))
	} else {
		b.env = append(b.env, "XDG_RUNTIME_DIR=")
	}
	b.state = b.dir + "/home/containers"
	b.run("--keep").ok()
	equal(t, "state in LOCKRUN_HOME", exists(filepath.Join(b.state, b.id)), true)
}
