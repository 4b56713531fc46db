package integration

import (
	"os/exec"
	"runtime"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

// standsInForHost reports whether this guest must run what make test would, since no host of its architecture has.
func standsInForHost() bool { return runtime.GOARCH != "amd64" && testbed.Scenario() == "root" }

// skipIfShort is for a test that depends on neither the kernel nor the user. The guests and the rerun
// without a cgroup both use -short.
func skipIfShort(t *testing.T) {
	t.Helper()
	if testing.Short() && !standsInForHost() {
		t.Skip("does not depend on the kernel")
	}
}

// skipIfShortOnAMD64 is for such a test that does depend on the architecture, so that every user in an arm64 guest runs it.
func skipIfShortOnAMD64(t *testing.T) {
	t.Helper()
	if runtime.GOARCH == "amd64" {
		skipIfShort(t)
	}
}

// skipInGuest is for a test that depends on the user, but not on the kernel.
func skipInGuest(t *testing.T) {
	t.Helper()
	if testbed.InGuest() && !standsInForHost() {
		t.Skip("does not depend on the kernel")
	}
}

func needRoot(t *testing.T) {
	t.Helper()
	if !isRoot() {
		t.Skip("concerns a root caller")
	}
}

func needMounts(t *testing.T) {
	t.Helper()
	if lacksNamespaces() {
		t.Skip("needs a mount namespace")
	}
}

// needPrograms takes paths, or names to find on the test's own PATH.
func needPrograms(t *testing.T, programs ...string) {
	t.Helper()
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			t.Skipf("%s is not installed", program)
		}
	}
}
