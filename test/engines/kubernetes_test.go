package engines_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/lockrun/lockrun/test/testbed"
)

// make test-k8s copies these into the guest.
const (
	kubernetesPrograms = "/srv/kubernetes"
	jobExample         = "/srv/k8s-job"
)

// nodeAddress is the guest's own. Kubernetes takes no loopback address for a node.
const nodeAddress = "198.51.100.1"

const kubeconfig = `
apiVersion: v1
kind: Config
clusters: [{name: guest, cluster: {server: "https://127.0.0.1:6443", certificate-authority: %q}}]
users: [{name: admin, user: {token: %q}}]
contexts: [{name: guest, context: {cluster: guest, user: admin}}]
current-context: guest
`

const kubeletConfig = `
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://%s
tlsCertFile: %q
tlsPrivateKeyFile: %q
address: 127.0.0.1
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupDriver: systemd
failSwapOn: false
makeIPTablesUtilChains: false
runtimeRequestTimeout: 10m
`

// selfSigned writes a key and its certificate, for every part of the cluster.
func selfSigned(t *testing.T, dir string) (certFile, keyFile string) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	testbed.Must(t, err)
	template := &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(24 * time.Hour)}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	testbed.Must(t, err)
	private, err := x509.MarshalECPrivateKey(key)
	testbed.Must(t, err)
	write := func(name, kind string, der []byte) string {
		return testbed.WriteFile(t, dir+"/"+name, string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})), 0o600)
	}
	return write("cert.pem", "CERTIFICATE", cert), write("key.pem", "EC PRIVATE KEY", private)
}

// await repeats a shell command until it succeeds. An emulated cluster needs more than [testbed.Patience].
func await(t *testing.T, command string) {
	t.Helper()
	began := time.Now()
	for {
		output, err := exec.Command("sh", "-c", command).CombinedOutput()
		if err == nil {
			t.Logf("%.0f s for: %s", time.Since(began).Seconds(), command)
			return
		}
		if time.Since(began) > 10*time.Minute {
			t.Fatalf("%s: %v\n%s", command, err, output)
		}
		time.Sleep(5 * time.Second)
	}
}

// startCluster starts a control plane and one node, and points kubectl at them.
func startCluster(t *testing.T) {
	dir, token := daemonDir(t), rand.Text()
	cert, key := selfSigned(t, dir)
	config := testbed.WriteFile(t, dir+"/kubeconfig", fmt.Sprintf(kubeconfig, cert, token), 0o600)
	t.Setenv("KUBECONFIG", config)
	t.Setenv("PATH", kubernetesPrograms+":"+os.Getenv("PATH"))
	client{"ip"}.ok(t, "address", "add", nodeAddress+"/32", "dev", "lo")

	socket := startCRI(t, 2)
	client{"ctr", "--address", socket, "--namespace", "k8s.io"}.ok(t, "image", "tag", image, "docker.io/library/busybox:1.36")
	startDaemon(t, "serving insecure client requests", "etcd", "--data-dir", dir+"/etcd", "--unsafe-no-fsync")
	startDaemon(t, "", "kube-apiserver", "--etcd-servers=http://127.0.0.1:2379", "--bind-address=127.0.0.1", "--advertise-address="+nodeAddress,
		"--tls-cert-file="+cert, "--tls-private-key-file="+key, "--service-cluster-ip-range=203.0.113.0/24",
		"--service-account-issuer=guest", "--service-account-key-file="+key, "--service-account-signing-key-file="+key,
		"--token-auth-file="+testbed.WriteFile(t, dir+"/tokens", token+",admin,admin,system:masters\n", 0o600),
		"--kubelet-preferred-address-types=Hostname", "--enable-priority-and-fairness=false", "--request-timeout=10m")
	await(t, "busybox nc 127.0.0.1 6443 </dev/null && kubectl get --raw /readyz")

	alone := []string{"--kubeconfig=" + config, "--leader-elect=false", "--secure-port=0"}
	startDaemon(t, "", append([]string{"kube-controller-manager", "--controllers=job,serviceaccount,nodelifecycle,garbagecollector", "--node-monitor-grace-period=10m"}, alone...)...)
	startDaemon(t, "", append([]string{"kube-scheduler"}, alone...)...)
	startDaemon(t, "", "kubelet", "--kubeconfig="+config, "--node-ip="+nodeAddress,
		"--config="+testbed.WriteFile(t, dir+"/kubelet.yaml", fmt.Sprintf(kubeletConfig, socket, cert, key), 0o600))
	await(t, "kubectl wait node/guest --for create --timeout 5m && kubectl wait node/guest --for condition=Ready --timeout 5m")
	await(t, "kubectl create --filename "+jobExample+"/runtimeclass.yaml")
}

func TestKubernetesJob(t *testing.T) {
	if _, err := os.Stat(kubernetesPrograms); err != nil {
		t.Skip("needs make test-k8s")
	}
	startCluster(t)
	checkout := testbed.TempDir(t)
	testbed.WriteFile(t, checkout+"/try", "#!/bin/sh\n"+
		"echo writes $("+writable("/etc /tmp /work")+")\n"+
		"for port in 443 80; do echo $port $(nc 127.0.0.1 $port 2>&1 | sed 's/.*: //'); done\n"+
		"echo memory $(cat /sys/fs/cgroup/memory.max); grep Seccomp: /proc/self/status\n", 0o755)
	git := client{"git", "-C", checkout, "-c", "user.name=test", "-c", "user.email=test@localhost"}
	git.ok(t, "init")
	git.ok(t, "add", ".")
	git.ok(t, "commit", "--message", "Try the sandbox")

	submit := func(t *testing.T, status int, commands ...string) string {
		cmd := exec.Command("timeout", append([]string{"10m", jobExample + "/submit", checkout}, commands...)...)
		output, _ := cmd.CombinedOutput()
		t.Logf("%s", output)
		if cmd.ProcessState.ExitCode() != status {
			t.Fatalf("want status %d, got %v\n%s", status, cmd.ProcessState, client{"kubectl"}.ok(t, "get", "events"))
		}
		return words(string(output))
	}
	t.Run("the policy and the limits hold", func(t *testing.T) {
		contains(t, submit(t, 0, "./try"), "writes /tmp /work 443 Connection refused 80 Permission denied memory 268435456 Seccomp: 2")
	})
	t.Run("without the policy more is allowed, and a failure ends the commands", func(t *testing.T) {
		job := testbed.ReadFile(t, jobExample+"/job.yaml")
		testbed.WriteFile(t, jobExample+"/job.yaml", strings.Replace(job, "run.lockrun.policy", "unused", 1), 0o644)
		output := submit(t, 3, "./try", "sh -c 'exit 3'", "echo too far")
		contains(t, output, "writes /etc /tmp /work 443 Connection refused 80 Connection refused")
		if strings.Contains(output, "too far") {
			t.Error("a command ran after the failure")
		}
	})
	await(t, `test -z "$(ls -A /run/containerd/runc/k8s.io)"`)
}
