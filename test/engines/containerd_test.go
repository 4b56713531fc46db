package engines_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

const withoutCRI = `version = 2
disabled_plugins = ["io.containerd.grpc.v1.cri"]`

// startContainerd returns the daemon's socket.
func startContainerd(t *testing.T, config string) string {
	dir := daemonDir(t)
	startDaemon(t, "successfully booted", "containerd", "--config", testbed.WriteFile(t, dir+"/config.toml", config, 0o644),
		"--root", dir+"/root", "--state", dir+"/state", "--address", dir+"/socket")
	return dir + "/socket"
}

func TestContainerd(t *testing.T) {
	ctr := client{"ctr", "--address", startContainerd(t, withoutCRI)}
	ctr.ok(t, "image", "import", imageArchive(t))
	run := ctr.with("run", "--runc-binary", testbed.Binary(t))

	t.Run("run", func(t *testing.T) {
		contains(t, run.exits(t, 3, "--rm", "--seccomp", image, "plain", "sh", "-c", "grep Seccomp: /proc/1/status; exit 3").Stdout, "2")
	})
	t.Run("terminal", func(t *testing.T) { interactive(t, run.command("--rm", "--tty", image, "terminal", "sh")) })

	run.ok(t, "--detach", "--memory-limit", "67108864", "--annotation", "run.lockrun.profile=readonly", image, "main")
	ranOnLockrun(t, "/run/containerd/runc/default/main")
	t.Run("exec", func(t *testing.T) {
		ctr.prints(t, "/tmp", "task", "exec", "--exec-id", "one", "main", "sh", "-c", writable("/etc /tmp"))
	})
	t.Run("metrics", func(t *testing.T) {
		metrics := ctr.ok(t, "task", "metrics", "main")
		contains(t, metrics, "pids.current 2 ")
		contains(t, metrics, "memory.usage_limit 67108864")
	})
	t.Run("pause", func(t *testing.T) {
		ctr.ok(t, "task", "pause", "main")
		contains(t, ctr.ok(t, "task", "list"), "PAUSED")
		ctr.ok(t, "task", "resume", "main")
	})
	t.Run("kill", func(t *testing.T) {
		ctr.ok(t, "task", "kill", "main")
		testbed.WaitFor(t, "the task to stop", func() bool { return strings.Contains(ctr.ok(t, "task", "list"), "STOPPED") })
		if outcome := testbed.Run(t, ctr.command("task", "delete", "main")); outcome.Code != 7 && !regexp.MustCompile(`exit code 7\b`).MatchString(outcome.Stderr) {
			t.Fatalf("want the task's status, 7: %v", outcome)
		}
	})
}
