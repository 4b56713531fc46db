package integration

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

const (
	scenarioVariable = "LOCKRUN_TEST_SCENARIO"
	// noCgroup is the scenario of an ordinary user who can make no cgroup.
	noCgroup = "no-cgroup"
)

// TestAsUserWithoutCgroup runs this package's tests again as nobody.
func TestAsUserWithoutCgroup(t *testing.T) {
	needRoot(t)
	t.Parallel()
	self, err := os.Executable()
	testbed.Must(t, err)
	dir := testbed.TempDir(t)
	tests := testbed.WriteFile(t, dir+"/tests", testbed.ReadFile(t, self), 0o755)
	lockrun := testbed.WriteFile(t, dir+"/lockrun", testbed.ReadFile(t, testbed.Binary(t)), 0o755)

	cmd := exec.Command(tests, "-test.v", "-test.short", "-test.timeout=8m")
	if testing.Short() {
		cmd.Args = append(cmd.Args, "-test.run=^Test(Memory|Pids|CPU|Strict|NothingOutlives)")
	}
	path := systemPath
	if goTool, err := exec.LookPath("go"); err == nil {
		path += ":" + filepath.Dir(goTool)
	}
	cmd.Dir, cmd.Env = dir, []string{"PATH=" + path, "LOCKRUN_BIN=" + lockrun, scenarioVariable + "=" + noCgroup}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	output, err := cmd.CombinedOutput()

	var details strings.Builder
	for line := range strings.Lines(string(output)) {
		if !strings.HasPrefix(line, "=== ") && !strings.Contains(line, "--- PASS") && !strings.Contains(line, "--- SKIP") {
			details.WriteString("| " + line)
		}
	}
	passed := strings.Count(string(output), "--- PASS")
	if err != nil || passed == 0 {
		t.Errorf("%v\n%s", err, &details)
	}
	t.Logf("%d passed, %d skipped", passed, strings.Count(string(output), "--- SKIP"))
}
