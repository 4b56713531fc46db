// Package runtime_test drives the built lockrun as an OCI runtime, on busybox bundles.
package runtime_test

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"syscall"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

var (
	isRoot = os.Geteuid() == 0
	// inGuest is set in a test VM, which is disposable and has systemd and cgroup v2.
	inGuest = os.Getenv("LOCKRUN_TEST_SCENARIO") != ""
)

// TestMain gives root mount and network namespaces of its own, so that the "host" whose mounts and
// interfaces the tests change is not the machine.
func TestMain(m *testing.M) {
	const marker = "LOCKRUN_TEST_UNSHARED"
	if !isRoot || os.Getenv(marker) != "" {
		testbed.Main(m)
		return
	}
	runtime.LockOSThread() // Pdeathsig follows the thread
	cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), marker+"=1"), os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS | syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL}
	if err := cmd.Run(); err != nil {
		fmt.Fprintln(os.Stderr, "tests in new namespaces:", err)
		os.Exit(1)
	}
}

func needRoot(t *testing.T) {
	t.Helper()
	if !isRoot {
		t.Skip("needs root")
	}
}

func needGuest(t *testing.T) {
	t.Helper()
	if !inGuest {
		t.Skip("needs a guest of make test-vm")
	}
}

// needCgroups skips for an ordinary user, unless the guest has delegated cgroups to them.
func needCgroups(t *testing.T) {
	t.Helper()
	if !isRoot && !inGuest {
		t.Skip("needs root or delegated cgroups")
	}
}

var canRunContainers = sync.OnceValue(func() bool {
	return isRoot || inGuest || exec.Command("unshare", "--map-root-user", "--mount", "true").Run() == nil
})

// rounds returns how many times a loop should repeat, which is fewer with -short.
func rounds(full int) int {
	if testing.Short() {
		return full / 8
	}
	return full
}
