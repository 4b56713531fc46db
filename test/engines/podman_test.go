package engines_test

import (
	"os/user"
	"strings"
	"syscall"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

// podmanUser is root or an ordinary user, with the test image in that user's storage.
type podmanUser struct {
	*user.User
	podman, buildah client
	// run is `podman run` with no network, which saves seconds of set-up.
	run client
}

func (u *podmanUser) rootless() bool { return u.Uid != "0" }

var podmanUsers = map[string]*podmanUser{}

func newPodmanUser(t *testing.T, name string) *podmanUser {
	account, err := user.Lookup(name)
	testbed.Must(t, err)
	u := &podmanUser{User: account}
	// Podman passes LOCKRUN_HOME to some of its calls of the runtime, and not to others.
	// With no storage.conf, it may pick the vfs driver, which copies the image for each container.
	as := client{"env", "--chdir=/", "HOME=" + u.HomeDir, "USER=" + name, "LOCKRUN_HOME=" + u.HomeDir + "/lockrun", "STORAGE_DRIVER=overlay"}
	if u.rootless() {
		client{"loginctl"}.ok(t, "enable-linger", name)
		client{"systemctl"}.ok(t, "start", "user@"+u.Uid+".service")
		// As in a login session, the caller's own cgroup belongs to root.
		as = as.with("XDG_RUNTIME_DIR=/run/user/"+u.Uid, "setpriv", "--reuid", u.Uid, "--regid", u.Gid, "--init-groups")
	}
	u.podman, u.buildah = as.with("podman"), as.with("buildah")
	u.run = u.podman.with("run", "--pull=never", "--network=none")
	u.podman.ok(t, "load", "--input", imageArchive(t))
	return u
}

// rootfulAndRootless runs a test for each kind of user, with the documented containers.conf.
func rootfulAndRootless(t *testing.T, test func(*testing.T, *podmanUser)) {
	needScenario(t, "podman")
	testbed.WriteFile(t, "/etc/containers/containers.conf.d/lockrun.conf", documented(t, "[engine.runtimes]"), 0o644)
	for _, name := range []string{"root", "tester"} {
		t.Run(name, func(t *testing.T) {
			if podmanUsers[name] == nil {
				podmanUsers[name] = newPodmanUser(t, name)
			}
			test(t, podmanUsers[name])
		})
	}
}

// ownDir returns an empty directory that belongs to the user.
func (u *podmanUser) ownDir(t *testing.T) string {
	dir := testbed.TempDir(t)
	client{"chown"}.ok(t, u.Uid+":"+u.Gid, dir)
	return dir
}

// scopeOf returns the cgroup that systemd has made for a container.
func scopeOf(t *testing.T, id string) string {
	// find fails if another cgroup is removed meanwhile, so its status says nothing.
	scope := words(testbed.Run(t, client{"find"}.command("/sys/fs/cgroup", "-name", "libpod-"+id+".scope")).Stdout)
	contains(t, scope, ".slice/libpod-")
	return scope
}

const useMemory = "dd if=/dev/zero of=/dev/null bs=100M count=1"

// exceedLimits prints each limit, and the evidence that it has stopped something.
const exceedLimits = `cd /sys/fs/cgroup
cat memory.max; ` + useMemory + `; echo status $?; grep -q 'oom_kill [1-9]' memory.events && echo OOM
cat cpu.max; for i in $(seq 1000); do grep -q 'nr_throttled [1-9]' cpu.stat && echo throttled && break; done
cat pids.max; (for i in $(seq 30); do sleep 100 >/dev/null 2>&1 & done; echo forked)
`

// TestPodmanPod checks many things on one container, since each one takes seconds to start.
func TestPodmanPod(t *testing.T) {
	rootfulAndRootless(t, func(t *testing.T, u *podmanUser) {
		create := u.podman.with("pod", "create", "--network=none", "--infra-image", image, "--infra-command", "/pause", "--hostname", "shared")
		if u.rootless() {
			create = create.with("--userns=keep-id")
		}
		pod, volume := create.ok(t), u.ownDir(t)
		attached := testbed.Start(t, u.podman.command("run", "--pull=never", "--pod", pod, "--name", "main", "--cidfile", volume+"/id",
			"--memory", "24m", "--memory-swap", "24m", "--pids-limit", "20", "--cpus", "0.8", "--volume", volume+":/run/volume",
			"--annotation", "run.lockrun.profile=readonly", image, "sh", "-c", "trap 'exit 7' TERM;"+writable("/etc /tmp")+"; echo ready; sleep 10000 & wait"))
		attached.Await("ready")
		exec := u.podman.with("exec", "main")
		scope := scopeOf(t, testbed.ReadFile(t, volume+"/id"))
		contains(t, scope, "libpod_pod_"+pod+".slice/")

		t.Run("exec has the pod's namespaces, the caller's id, the policy and the limits", func(t *testing.T) {
			outcome := exec.exits(t, 128+int(syscall.SIGUSR1), "sh", "-c",
				"hostname; id -u;"+writable("/etc /run/volume")+";"+exceedLimits+"kill -USR1 $$")
			want := "shared " + u.Uid + " /run/volume 25165824 status 137 OOM 80000 100000 throttled 20"
			if words(outcome.Stdout) != want || !strings.Contains(outcome.Stderr, "can't fork") {
				t.Errorf("want %q, and a fork that fails: %v", want, outcome)
			}
			client{"stat"}.prints(t, u.Uid, "--format=%u", volume+"/new")
		})
		t.Run("exec of a missing program", func(t *testing.T) { exec.exits(t, 127, "missing") })
		t.Run("a signal to Podman reaches the container", func(t *testing.T) {
			attached.Signal(syscall.SIGTERM)
			if outcome := attached.Wait(); outcome.Code != 7 || outcome.Stdout != "/tmp\nready\n" {
				t.Errorf("want status 7, and only /tmp writable: %v", outcome)
			}
		})
		u.podman.ok(t, "pod", "rm", "--force", pod)
		client{"test"}.exits(t, 1, "-e", scope)
	})
}

func TestBuildah(t *testing.T) {
	rootfulAndRootless(t, func(t *testing.T, u *podmanUser) {
		context := u.ownDir(t)
		testbed.WriteFile(t, context+"/Containerfile", "FROM "+image+"\nRUN ("+writable("/etc /home")+") >/home/built\n", 0o644)
		u.buildah.ok(t, "build", "--pull-never", "--network=host", "--runtime-flag", "profile=service", "--tag", "built", context)

		// With no policy, /etc is writable. Then the first process runs out of memory.
		outcome := u.run.exits(t, 137, "--memory", "16m", "--memory-swap", "16m", "localhost/built", "sh", "-c",
			"cat /home/built;"+writable("/etc")+"; exec "+useMemory)
		if outcome.Stdout != "/home\n/etc\n" {
			t.Errorf("want the build's step under the profile, and the container under none: %v", outcome)
		}
	})
}

func TestPodmanCommands(t *testing.T) {
	rootfulAndRootless(t, func(t *testing.T, u *podmanUser) {
		t.Run("run of an unusable program", func(t *testing.T) {
			contains(t, u.run.exits(t, 127, image, "missing").Stderr, "missing")
			contains(t, u.run.exits(t, 126, image, "/etc/passwd").Stderr, "/etc/passwd")
		})
		t.Run("build", func(t *testing.T) {
			context := u.ownDir(t)
			testbed.WriteFile(t, context+"/Containerfile", "FROM "+image+"\nRUN "+writable("/etc /home")+"; exit 3\n", 0o644)
			outcome := testbed.Run(t, u.podman.command("build", "--pull-never", "--network=host", "--runtime-flag", "profile=service", context))
			if !strings.HasSuffix(outcome.Stdout, "exit 3\n/home\n") || !strings.Contains(outcome.Stderr, "exit status 3") {
				t.Errorf("want the step under the profile, and its status: %v", outcome)
			}
		})

		id := u.podman.ok(t, "run", "--pull=never", "--detach", "--init", "--user", "guest", "--memory", "64m", image)
		scope := scopeOf(t, id)
		t.Run("the default network", func(t *testing.T) {
			contains(t, u.podman.ok(t, "exec", id, "ip", "-4", "route"), "default via")
		})
		t.Run("exec of an unusable program", func(t *testing.T) {
			u.podman.exits(t, 126, "exec", id, "/etc/passwd")
			u.podman.exits(t, 127, "exec", id, "/no-interpreter")
		})
		t.Run("terminal", func(t *testing.T) { interactive(t, u.podman.command("exec", "-it", "--user", "root", id, "sh")) })
		t.Run("update", func(t *testing.T) {
			if outcome := u.podman.exits(t, 0, "update", "--memory", "32m", id); outcome.Stderr != "" {
				t.Errorf("want no warning: %v", outcome)
			}
			client{"cat"}.prints(t, "33554432", scope+"/memory.max")
		})
		t.Run("pause", func(t *testing.T) {
			u.podman.ok(t, "pause", id)
			contains(t, testbed.ReadFile(t, scope+"/cgroup.events"), "frozen 1")
			u.podman.ok(t, "unpause", id)
		})
		t.Run("kill", func(t *testing.T) {
			u.podman.ok(t, "kill", id)
			u.podman.prints(t, "137", "wait", id)
		})
	})
}
