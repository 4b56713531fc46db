package engines_test

import (
	"fmt"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

const criSettings = `
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = %q
cni = {bin_dir = "/usr/lib/cni", conf_dir = %q}

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.lockrun]
runtime_type = "io.containerd.runc.v2"
pod_annotations = ["run.lockrun.*"]
options = {BinaryName = %q, SystemdCgroup = %t}
`

// startCRI starts containerd with the handler lockrun and the test image, and returns its socket.
func startCRI(t *testing.T, systemdCgroup bool) string {
	dir := daemonDir(t)
	testbed.WriteFile(t, dir+"/cni/pods.conf",
		`{"cniVersion": "0.4.0", "name": "pods", "type": "ptp", "ipam": {"type": "host-local", "subnet": "192.0.2.0/24"}}`, 0o644)
	socket := startContainerd(t, fmt.Sprintf(criSettings, image, dir+"/cni", testbed.Binary(t), systemdCgroup))
	client{"ctr", "--address", socket, "--namespace", "k8s.io"}.ok(t, "image", "import", imageArchive(t))
	return socket
}

func TestCRI(t *testing.T) {
	dir, socket := daemonDir(t), startCRI(t, false)
	crictl := client{"crictl", "--runtime-endpoint", "unix://" + socket, "--timeout", testbed.Patience.String()}
	testbed.WaitFor(t, "CRI to see the image", func() bool { return testbed.Run(t, crictl.command("inspecti", image)).Code == 0 })

	podConfig := testbed.WriteFile(t, dir+"/pod.json", `{
		"metadata": {"name": "pod", "namespace": "default", "uid": "1"}, "hostname": "pod", "log_directory": "`+dir+`",
		"annotations": {"run.lockrun.policy": "read = ['/']\nwrite = ['/tmp', '/dev/shm']"}, "linux": {}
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
