package engines_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

// testLockrunInside runs the direct-run tests in a container with Docker's default confinement, and
// with the guest's toolchains.
func testLockrunInside(t *testing.T, docker client) {
	tests, err := filepath.Abs("../../build/tests/integration.test")
	testbed.Must(t, err)
	run := append(quickRun(docker), "--init", "--env", "LOCKRUN_BIN="+testbed.Binary(t), "--env", "LOCKRUN_TEST_SCENARIO=docker",
		"--env", "PATH=/usr/sbin:/usr/bin")
	// Not /sbin, which would cover the init that Docker mounts there.
	for _, path := range []string{"/usr", "/bin", "/lib", "/lib64", "/etc/alternatives", tests} {
		run = append(run, "--volume", path+":"+path+":ro")
	}
	t.Run("with the options that check names", func(t *testing.T) {
		contains(t, run.ok(t, "--security-opt", "seccomp=unconfined", "--security-opt", "apparmor=unconfined",
			"--security-opt", "systempaths=unconfined", image, testbed.Binary(t), "--result", "/dev/stdout", "--", "true"), `"isolation":"namespaces"`)
	})
	// An empty pattern is every test that suits such a host.
	for runtime, pattern := range map[string]string{"runc": "", "lockrun": "^TestFallbackHere$"} {
		t.Run(runtime, func(t *testing.T) {
			output, err := run.command("--runtime", runtime, image, tests, "-test.v", "-test.short", "-test.timeout=10m", "-test.run="+pattern).CombinedOutput()
			if passed := strings.Count(string(output), "--- PASS"); err != nil || passed == 0 {
				t.Errorf("%v\n| %s", err, strings.ReplaceAll(string(output), "\n", "\n| "))
			}
		})
	}
}
