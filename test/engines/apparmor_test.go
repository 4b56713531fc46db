package engines_test

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

// loadProfile loads an AppArmor profile for the length of a test.
func loadProfile(t *testing.T, text string) {
	file, parser := testbed.WriteFile(t, testbed.TempDir(t)+"/profile", text, 0o644), client{"apparmor_parser", "--skip-cache"}
	parser.ok(t, "--replace", file)
	t.Cleanup(func() { parser.ok(t, "--remove", file) })
}

// loadShippedProfile loads packaging/apparmor/lockrun under a name, without the userns rule that Debian 12's AppArmor 3 cannot parse.
func loadShippedProfile(t *testing.T, name string) {
	loadProfile(t, "profile "+name+" /usr/{,local/}bin/lockrun flags=(unconfined) {}")
}

// testDockerUnderAppArmor needs a daemon, which has loaded docker-default.
func testDockerUnderAppArmor(t *testing.T, docker client) {
	id := quickRun(docker).ok(t, "--detach", image)
	t.Run("a label that lockrun keeps is denied", func(t *testing.T) {
		loadShippedProfile(t, "other")
		contains(t, docker.exits(t, 1, "kill", "--signal", "TERM", id).Stderr, "permission denied")
	})
	loadShippedProfile(t, "lockrun")
	docker.ok(t, "stop", "--time", "100", id)
	docker.prints(t, "7", "inspect", "--format", "{{.State.ExitCode}}", id)
}

func TestSignalsUnderTheShippedAppArmorProfile(t *testing.T) {
	dir := daemonDir(t)
	loadShippedProfile(t, "lockrun")
	loadProfile(t, "profile container flags=(attach_disconnected) { file, capability, ptrace, signal peer=container, signal (receive) peer=unconfined, }")
	rootfs := testbed.Busybox(t)
	const idle = `"trap 'exit 7' TERM; sleep 1000 & cat /proc/self/attr/current; wait"`

	for name, test := range map[string]struct {
		as client
		// inherited is the label of a container that names no profile.
		inherited string
	}{
		"root":     {client{"env"}, "unconfined"},
		"rootless": {client{"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"}, "lockrun (unconfined)"},
	} {
		t.Run(name, func(t *testing.T) {
			bundle := dir + "/" + name
			testbed.Must(t, os.Mkdir(bundle, 0o755))
			testbed.Must(t, os.Chown(bundle, 65534, 65534))
			lockrun := append(test.as, testbed.Binary(t), "--root", bundle+"/state")
			lockrun.ok(t, "spec", "--bundle", bundle, fmt.Sprint("--rootless=", name == "rootless"))
			config := strings.NewReplacer(`"rootfs"`, fmt.Sprintf("%q", rootfs), `"terminal": true`, `"apparmorProfile": "PROFILE"`, `"sh"`, `"sh", "-c", `+idle).
				Replace(testbed.ReadFile(t, bundle+"/config.json"))
			start := func(profile, label string) *testbed.Process {
				testbed.WriteFile(t, bundle+"/config.json", strings.Replace(config, "PROFILE", profile, 1), 0o644)
				process := testbed.Start(t, lockrun.command("run", "--bundle", bundle, "apparmor"))
				process.Await(label + "\n")
				return process
			}
			exits := func(process *testbed.Process, code int) {
				t.Helper()
				if outcome := process.Wait(); outcome.Code != code {
					t.Fatalf("want status %d: %v", code, outcome)
				}
			}

			process := start("container", "container (enforce)")
			process.Signal(syscall.SIGTERM)
			exits(process, 7)
			process = start("container", "container (enforce)")
			lockrun.ok(t, "delete", "--force", "apparmor")
			exits(process, 137)
			process = start("", test.inherited)
			lockrun.ok(t, "kill", "apparmor")
			exits(process, 7)
		})
	}
}
