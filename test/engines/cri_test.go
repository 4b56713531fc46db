package engines_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

// guestSettings has what CRI needs in a guest besides the documented handler, by the version of the file's format.
var guestSettings = map[int]string{
	2: `
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = %q
cni = {bin_dir = "/usr/lib/cni", conf_dir = %q}
`,
	3: `
[plugins."io.containerd.cri.v1.images"]
pinned_images = {sandbox = %q}

[plugins."io.containerd.cri.v1.runtime"]
cni = {bin_dirs = ["/usr/lib/cni"], conf_dir = %q}
`,
}

// startCRI starts containerd with the handler lockrun and the test image, and returns its socket.
func startCRI(t *testing.T, configVersion int) string {
	dir := daemonDir(t)
	testbed.WriteFile(t, dir+"/cni/pods.conf",
		`{"cniVersion": "0.4.0", "name": "pods", "type": "ptp", "ipam": {"type": "host-local", "subnet": "192.0.2.0/24"}}`, 0o644)
	socket := startContainerd(t, documented(t, fmt.Sprint("version = ", configVersion))+fmt.Sprintf(guestSettings[configVersion], image, dir+"/cni"))
	client{"ctr", "--address", socket, "--namespace", "k8s.io"}.ok(t, "image", "import", imageArchive(t))
	return socket
}

func TestCRI(t *testing.T) {
	needScenario(t, "engines")
	t.Run("config version 2", func(t *testing.T) { testCRI(t, 2) })
	t.Run("config version 3", func(t *testing.T) {
		if !strings.Contains(client{"containerd"}.ok(t, "--version"), "containerd/v2 ") {
			t.Skip("needs containerd 2")
		}
		testCRI(t, 3)
	})
}

func testCRI(t *testing.T, configVersion int) {
	dir, socket := daemonDir(t), startCRI(t, configVersion)
	crictl := client{"crictl", "--runtime-endpoint", "unix://" + socket, "--timeout", testbed.Patience.String()}
	testbed.WaitFor(t, "CRI to see the image", func() bool { return testbed.Run(t, crictl.command("inspecti", image)).Code == 0 })

	podConfig := testbed.WriteFile(t, dir+"/pod.json", `{
		"metadata": {"name": "pod", "namespace": "default", "uid": "1"}, "hostname": "pod", "log_directory": "`+dir+`",
		"annotations": {"run.lockrun.policy": "read = ['/']\nwrite = ['/tmp', '/dev/shm']"}, "linux": {"cgroup_parent": "system.slice"}
	}`, 0o644)
	pod := crictl.ok(t, "runp", "--runtime", "lockrun", podConfig)
	ranOnLockrun(t, "/run/containerd/runc/k8s.io/"+pod)
	start := func(name, script string) string {
		config := testbed.WriteFile(t, dir+"/"+name+".json", fmt.Sprintf(`{
			"metadata": {"name": %q}, "image": {"image": %q}, "command": ["sh", "-c", %q], "log_path": "%[1]s.log",
			"linux": {"resources": {"memory_limit_in_bytes": 67108864}, "security_context": {"namespace_options": {"pid": 1}}}
		}`, name, image, script), 0o644)
		id := crictl.ok(t, "create", "--no-pull", pod, config, podConfig)
		crictl.ok(t, "start", id)
		return id
	}
	start("server", "("+writable("/etc /tmp")+") >/tmp/index.html; httpd -p 8080 -h /tmp; exec /pause")
	visitor := start("visitor", "exec /pause")

	t.Run("the containers share a network, and the policy binds the first process", func(t *testing.T) {
		crictl.prints(t, "pod /tmp", "exec", "--sync", visitor, "sh", "-c", "hostname; until wget -qO- 127.0.0.1:8080 2>/dev/null; do sleep 0.2; done")
	})
	t.Run("limits hold, and the policy binds exec", func(t *testing.T) {
		crictl.prints(t, "67108864 /tmp", "exec", "--sync", visitor, "sh", "-c", "cat /sys/fs/cgroup/memory.max;"+writable("/etc /tmp"))
	})
	crictl.ok(t, "rmp", "--force", pod)
	client{"ls", "-A"}.prints(t, "", "/run/containerd/runc/k8s.io")
}
