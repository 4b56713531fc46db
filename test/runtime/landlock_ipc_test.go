package runtime_test

import (
	"fmt"
	"net"
	"os"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/lockrun/lockrun/test/testbed"
)

const (
	bothScopes = "scope = ['signal', 'abstract-unix-socket']"
	// listening is a container's first process, with a socket of each kind.
	listening = "probe listen @main; probe listen /data/main; " + idle
)

// signals returns a script that prints whether it may signal a process.
func signals(pid string) string {
	return "if kill -0 " + pid + " 2>/dev/null; then echo sent; else echo denied; fi; "
}

// needKey checks that a kernel without a key refuses it, unless the policy is best-effort. It then skips the test.
func needKey(t *testing.T, key, policy string, abi int) {
	if b := landlockBundle(t, writable("/data /etc")); landlockABI < abi {
		b.policy(policy).run().fails(fmt.Sprintf("%s needs Landlock ABI %d", key, abi))
		b.policy(policy + "\nbest-effort = true\n" + writeData).run().prints("/data").says(key + " is not enforced")
		b.isGone()
		t.Skipf("Landlock has %s from ABI %d", key, abi)
	}
}

func TestLandlockScopesKeepContainersOfAPodApart(t *testing.T) {
	needKey(t, "scope", bothScopes, 6)
	pod := landlockBundle(t, listening).withProbe().up()
	b := landlockBundle(t, "").withProbe()
	namespaces := fmt.Sprintf("/proc/%d/ns/", pod.inspect().Pid)
	b.setNamespace(specs.PIDNamespace, namespaces+"pid")
	b.setNamespace(specs.NetworkNamespace, namespaces+"net")
	if !isRoot {
		b.setNamespace(specs.UserNamespace, namespaces+"user")
		b.Linux.UIDMappings, b.Linux.GIDMappings = nil, nil
	}
	for i, test := range []struct{ name, value, want string }{
		{"profile", "service", "sent 0"},
		{"profile", "isolated", "denied EPERM"},
		{"policy", "scope = ['signal']", "denied 0"},
		{"policy", "scope = ['abstract-unix-socket']\nbest-effort = true", "sent EPERM"},
	} {
		own := fmt.Sprint("@own", i)
		b.script(signals("1") + "probe unix @main; probe listen " + own + "; probe unix " + own + "; sleep 1000 & " + signals("$!"))
		b.Annotations = map[string]string{"run.lockrun." + test.name: test.value}
		b.run().prints(test.want + " 0 0 sent")
	}
}

func TestLandlockScopesGiveExecADomainOfItsOwn(t *testing.T) {
	needKey(t, "scope", bothScopes, 6)
	script := signals("1") + "probe unix @main; probe unix /data/main; " + signals("$$")
	landlockBundle(t, listening).withProbe().policy(writeData).up().exec(script).prints("sent 0 0 sent")

	b := landlockBundle(t, listening).withProbe()
	b.globals = []string{"--profile", "isolated"}
	b.up().globals = nil
	b.exec(script).prints("denied EPERM 0 sent")
	b.exec(writable("/data /etc")).prints("/data")
	b.lockrun("kill", b.id).ok()
	b.awaitStop()
}

func TestLandlockUnixSocketPaths(t *testing.T) {
	needKey(t, "connect-unix", "connect-unix = []", 9)
	volume := testbed.TempDir(t)
	testbed.Must(t, os.Mkdir(volume+"/dir", 0o755))
	for _, name := range []string{"one", "two", "dir/three"} {
		listener, err := net.Listen("unix", volume+"/"+name)
		testbed.Must(t, err)
		t.Cleanup(func() { _ = listener.Close() })
	}
	const script = "for name in one two dir/three; do probe unix /volume/$name; done; probe listen /tmp/own; probe unix /tmp/own; mv /tmp/own /data"
	b := landlockBundle(t, script).withProbe()
	b.bind(volume, "/volume")
	for policy, want := range map[string]string{
		"write = ['/tmp', '/data']":                                 "0 0 0",
		"connect-unix = []":                                         "EACCES EACCES EACCES",
		"connect-unix = ['/volume/one', '/volume/dir']":             "0 EACCES 0",
		"connect-unix = []\nread = ['/']\nwrite = ['/', '/volume']": "EACCES EACCES EACCES",
	} {
		b.policy(policy).run().prints(want + " 0 0")
	}
	b.policy("connect-unix = ['/volume/dir']").script("ln /volume/one /volume/dir/one").run().fails("cross-device")

	const fromExec = "probe unix /data/main; probe unix /tmp/main"
	landlockBundle(t, "probe listen /tmp/main; "+listening).withProbe().policy("connect-unix = ['/data']").up().exec(fromExec).prints("0 EACCES")
}
