package runtime_test

import (
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/lockrun/lockrun/test/testbed"
)

const writeData = "read = ['/']\nwrite = ['/data']"

var landlockABI = -1

// landlockBundle returns a bundle in which /data, /etc and /tmp are writable unless Landlock forbids it.
func landlockBundle(t *testing.T, script string) *bundle {
	if landlockABI < 0 {
		landlockABI, _ = strconv.Atoi(listFeatures(t).Annotations["run.lockrun.landlock.abi"])
	}
	if landlockABI == 0 {
		t.Skip("this kernel has no Landlock")
	}
	b := newBundle(t, script)
	b.file("/data/file", "data\n")
	return b
}

func (b *bundle) policy(text string) *bundle {
	b.Annotations = map[string]string{"run.lockrun.policy": text}
	return b
}

func TestLandlockByAnnotation(t *testing.T) {
	b := landlockBundle(t, writable("/data /etc /tmp"))
	b.run().prints("/data /etc /tmp")
	// touch only sets the times of a file that exists, which Landlock leaves alone.
	b = landlockBundle(t, writable("/data /etc /tmp")).policy(writeData)
	b.run().prints("/data")
	b.Process.NoNewPrivileges = false
	b.run().prints("/data")
	b.policy("read = ['/bin', '/data']").script("cat /data/file; cat /etc/passwd").run().fails("/etc/passwd", "Permission denied")
	b.policy("read = ['/data']").run().fails("permission denied")
	b.policy("write = ['/missing']").script("true").run().ok().says("/missing")
	b.policy("read = ['/']\nwrit = ['/']").run().fails("line 2", "writ")
}

func TestLandlockResolvesInsideTheContainer(t *testing.T) {
	b := landlockBundle(t, writable("/data /volume /etc")).policy("write = ['/link', '/volume']")
	b.link("/data", "/link")
	b.bind(testbed.TempDir(t), "/volume")
	b.run().prints("/data /volume")
}

func TestLandlockProfiles(t *testing.T) {
	for name, want := range map[string]string{"readonly": "/tmp", "service": "/data /tmp"} {
		b := landlockBundle(t, writable("/data /etc /tmp /bin"))
		b.Annotations = map[string]string{"run.lockrun.profile": name}
		b.run().prints(want)
		b.Annotations, b.globals = nil, []string{"--profile", name}
		b.run().prints(want)
	}
	b := landlockBundle(t, "true")
	for _, name := range []string{"missing", "../passwd"} {
		b.Annotations = map[string]string{"run.lockrun.profile": name}
		b.run().fails(name, "/etc/lockrun/profiles")
	}
}

func TestLandlockOperatorsProfileComesFirst(t *testing.T) {
	needRoot(t)
	b := landlockBundle(t, writable("/data /etc /tmp"))
	testbed.WriteFile(t, b.dir+"/etc/lockrun/profiles/readonly.toml", writeData, 0o644)
	b.globals = []string{"--profile", "readonly"}
	b.withHostMount(b.dir+"/etc", "/etc", "run", b.id).prints("/data")
}

func TestLandlockAnnotationOnlyNarrows(t *testing.T) {
	b := landlockBundle(t, writable("/data /etc /tmp")).policy("write = ['/data', '/etc']")
	b.globals = []string{"--profile", "service"}
	b.run().prints("/data")
}

func TestLandlockBindsExec(t *testing.T) {
	b := landlockBundle(t, idle).policy(writeData)
	b.create().ok()
	b.Annotations = nil
	b.lockrun("start", b.id).ok()
	b.exec(writable("/data /etc")).prints("/data")
	process := specs.Process{Args: []string{"/bin/sh", "-c", writable("/data /etc")}, Cwd: "/"}
	b.lockrun("exec", "--process", testbed.WriteFile(t, b.dir+"/process.json", toJSON(t, process), 0o644), b.id).prints("/data")
}

func TestLandlockPathSwappedForALink(t *testing.T) {
	b := landlockBundle(t, idle).policy("write = ['/data', '/data/sub', '/data/later']")
	testbed.Must(t, os.Mkdir(b.rootfs+"/data/sub", 0o755))
	b.up().exec("cd /data && mv sub old && ln -s /etc sub && ln -s /tmp later").ok()
	b.exec(writable("/data /etc /tmp")).prints("/data")
}

func TestLandlockPorts(t *testing.T) {
	b := landlockBundle(t, "probe bind 2000; probe bind 2001; probe connect 2002; probe connect 2003").withProbe()
	b.run().prints("0 0 ECONNREFUSED ECONNREFUSED")
	if result := b.policy("bind-tcp = [2000]\nconnect-tcp = [2002]").run(); landlockABI < 4 {
		result.fails("bind-tcp needs Landlock ABI 4")
	} else {
		result.prints("0 EACCES ECONNREFUSED EACCES")
	}
}

func TestLandlockPortsHaveNoWayRound(t *testing.T) {
	unconfined := landlockBundle(t, "probe fastopen 2003").withProbe() // this also sets landlockABI
	if landlockABI < 4 {
		t.Skip("Landlock has port rules from ABI 4")
	}
	const script, refused = "probe fastopen 2003; probe multipath", "EOPNOTSUPP EPROTONOSUPPORT"
	unconfined.run().prints("ECONNREFUSED")
	landlockBundle(t, script).withProbe().policy("connect-tcp = [2002]").run().prints(refused)
	landlockBundle(t, idle).withProbe().policy("connect-tcp = [2002]").up().exec(script).prints(refused)
}

func TestProcessLandlockField(t *testing.T) {
	b := landlockBundle(t, writable("/data /etc"))
	field := func(text string) {
		b.rewrite = func(config string) string {
			return strings.Replace(config, `"process":{`, `"process":{"landlock":{`+text+`},`, 1)
		}
	}
	const rules = `"rules": {"pathBeneath": [{"allowedAccess": ["make_reg"], "paths": ["/data", "/missing"]}]}`
	field(`"handledAccess": {"handledAccessFS": ["make_reg"]}, ` + rules)
	b.run().fails("/missing")
	field(`"handledAccess": {"handledAccessFS": ["make_reg", "ioctl_dev"]}, "enableBestEffort": true, ` + rules)
	b.run().prints("/data")
	b.script(idle).up().exec(writable("/data /etc")).prints("/data")
}
