package engines_test

import (
	"fmt"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

// startDocker returns a client for a daemon whose default runtime is lockrun, and the daemon's directory.
func startDocker(t *testing.T, containerd, driver string) (client, string) {
	dir := daemonDir(t)
	config := testbed.WriteFile(t, dir+"/daemon.json", documented(t, `"runtimes"`), 0o644)
	startDaemon(t, "API listen on", "dockerd", "--config-file", config, "--containerd", containerd,
		"--default-runtime", "lockrun", "--exec-opt", "native.cgroupdriver="+driver, "--iptables=false", "--ip6tables=false",
		"--data-root", dir+"/data", "--exec-root", dir+"/run", "--pidfile", dir+"/pid", "--host", "unix://"+dir+"/socket")
	docker := client{"docker", "--host", "unix://" + dir + "/socket"}
	docker.ok(t, "load", "--input", imageArchive(t))
	return docker, dir
}

func TestDocker(t *testing.T) {
	containerd := startContainerd(t, withoutCRI)
	t.Run("cgroupfs", func(t *testing.T) {
		docker, dir := startDocker(t, containerd, "cgroupfs")
		testDockerCgroups(t, docker, dir, "/docker/%s")
		testDockerCommands(t, docker)
		t.Run("AppArmor", func(t *testing.T) { testDockerUnderAppArmor(t, docker) })
		t.Run("save and load", func(t *testing.T) { testSaveAndLoad(t, docker) })
		t.Run("lockrun inside", func(t *testing.T) { testLockrunInside(t, docker) })
		t.Run("committed box", func(t *testing.T) { testCommittedBox(t, docker) })
	})
	t.Run("systemd", func(t *testing.T) {
		docker, dir := startDocker(t, containerd, "systemd")
		testDockerCgroups(t, docker, dir, "/system.slice/docker-%s.scope")
	})
}

// quickRun is `docker run` on the guest's own network, which saves seconds of set-up.
func quickRun(docker client) client {
	return docker.with("run", "--network", "host")
}

func testDockerCgroups(t *testing.T, docker client, dir, cgroupFormat string) {
	volume := testbed.TempDir(t)
	testbed.WriteFile(t, volume+"/file", "shared", 0o644)
	id := docker.ok(t, "run", "--detach", "--init", "--user", "guest", "--read-only", "--memory", "64m", "--pids-limit", "20",
		"--volume", volume+":/bound:ro", "--volume", "named:/tmp", image)
	ranOnLockrun(t, dir+"/run/runtime-*/moby/"+id)
	cgroup := "/sys/fs/cgroup" + fmt.Sprintf(cgroupFormat, id)
	limits := client{"cat", cgroup + "/memory.max", cgroup + "/pids.max", cgroup + "/cpu.max"}

	t.Run("exec", func(t *testing.T) {
		docker.prints(t, "1234 1234 50 docker-init shared docker-default (enforce) eth0 lo /tmp", "exec", id, "sh", "-c",
			"id -u; id -G; cat /proc/1/comm /bound/file; echo; cat /proc/self/attr/current; ls /sys/class/net;"+writable("/tmp /bound"))
		contains(t, docker.exits(t, 1, "exec", "--user", "root", id, "touch", "/new").Stderr, "Read-only file system")
	})
	t.Run("update", func(t *testing.T) {
		limits.prints(t, "67108864 20 max 100000")
		docker.ok(t, "update", "--memory", "32m", "--cpus", "0.9", id)
		limits.prints(t, "33554432 20 90000 100000")
	})
	t.Run("pids", func(t *testing.T) {
		contains(t, docker.exits(t, 2, "exec", id, "sh", "-c", "for i in $(seq 30); do sleep 100 >/dev/null 2>&1 & done").Stderr, "can't fork")
	})
	t.Run("stop", func(t *testing.T) {
		docker.ok(t, "stop", "--time", "100", id)
		docker.prints(t, "7", "inspect", "--format", "{{.State.ExitCode}}", id)
		client{"test"}.exits(t, 1, "-e", cgroup)
	})
	t.Run("memory", func(t *testing.T) {
		// The shell outlives the kill, or containerd could see the exit first and miss the event.
		quickRun(docker).exits(t, 137, "--name", "hog", "--memory", "16m", "--memory-swap", "16m", image,
			"sh", "-c", "tail /dev/zero; status=$?; sleep 1; exit $status")
		docker.prints(t, "true", "inspect", "--format", "{{.State.OOMKilled}}", "hog")
	})
}

func testDockerCommands(t *testing.T, docker client) {
	run := quickRun(docker)
	t.Run("unusable program", func(t *testing.T) {
		run.exits(t, 127, image, "missing")
		run.exits(t, 126, image, "/etc/passwd")
	})
	t.Run("terminal", func(t *testing.T) { interactive(t, run.command("-it", image, "sh")) })
	t.Run("privileged", func(t *testing.T) {
		run.prints(t, "mounted", "--privileged", "--pid", "host", image, "sh", "-c", "mount -t tmpfs tmpfs /tmp && test -c /dev/kmsg && echo mounted")
	})
	t.Run("build", func(t *testing.T) {
		context := testbed.TempDir(t)
		testbed.WriteFile(t, context+"/Dockerfile", "FROM "+image+"\nRUN echo built >/built\n", 0o644)
		docker.ok(t, "build", "--network", "host", "--tag", "built", context)
		run.prints(t, "built /etc /tmp", "built", "sh", "-c", "cat /built;"+writable("/etc /tmp"))
	})
	t.Run("Landlock", func(t *testing.T) {
		id := run.ok(t, "--detach", "--runtime", "lockrun-readonly", image, "sh", "-c", "("+writable("/etc /tmp")+") >/tmp/first; exec /pause")
		docker.prints(t, "/tmp /tmp", "exec", id, "sh", "-c", "until test -s /tmp/first; do sleep 0.1; done; cat /tmp/first;"+writable("/etc /tmp"))
		docker.ok(t, "rm", "--force", id)
	})
}

// testSaveAndLoad takes an image from Docker to lockrun, and another from lockrun to Docker.
func testSaveAndLoad(t *testing.T, docker client) {
	dir := testbed.TempDir(t)
	images := client{"env", "LOCKRUN_HOME=" + dir, testbed.Binary(t), "image"}
	idOf := docker.with("image", "inspect", "--format", "{{.Id}}")
	docker.ok(t, "save", "--output", dir+"/saved.tar", image)
	idOf.prints(t, images.ok(t, "import", "--quiet", dir+"/saved.tar", "saved"), image)

	id := images.ok(t, "import", "--quiet", testbed.SavedImage(t, "{}", testbed.Layer(t, "a"), testbed.Layer(t, "b")), "exported:1")
	images.ok(t, "export", "exported:1", dir+"/exported.tar")
	docker.ok(t, "load", "--input", dir+"/exported.tar")
	idOf.prints(t, id, "exported:1")
}
