package integration

import (
	"encoding/json"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

type report struct {
	Isolation   string
	LandlockABI int `json:"landlock_abi"`
	Checks      []struct{ Name, Status, Detail, Fix string }
}

// check runs `lockrun check --json`, and returns each check's status and fix by its name.
func (c *caller) check() (r report, status, fix map[string]string) {
	c.t.Helper()
	testbed.Must(c.t, json.Unmarshal([]byte(c.run("check", "--json").exits(0).Stdout), &r))
	status, fix = map[string]string{}, map[string]string{}
	for _, check := range r.Checks {
		status[check.Name], fix[check.Name] = check.Status, check.Fix
		if (check.Status == "ok") != (check.Fix == "") {
			c.t.Errorf("want a fix for each lack, and only then: %+v", check)
		}
	}
	return r, status, fix
}

// wantFallback is for a host without namespaces. It checks that a run reports the fallback and is still confined,
// and that `lockrun check` names the fix.
func (c *caller) wantFallback(fixWord string) {
	c.t.Helper()
	secret := c.write(c.home+"/secret", "text")
	o, r := c.runForResult("exit", shell("echo ran; cat "+secret)...)
	o.hasStdout("ran\n").fails("Permission denied").hasInStderr("lockrun: degraded: this host gives no namespaces")
	o.check(strings.Count(o.Stderr, "lockrun: ") == 1, "one line from lockrun")
	o.check(r.Enforced.Isolation == "landlock" && strings.Contains(r.Degraded[0], "namespaces"), "the fallback in %+v", r)

	c.inside("echo ran", "--strict").isRefused("--strict", "no namespaces")
	c.inside("echo ran", "--isolation", "namespaces").isRefused("no namespaces", "lockrun check")
	c.inside("echo ran", "--hide", secret).isRefused("--hide needs namespaces", "lockrun check")
	c.inside("echo ran", "-r", "/no/such/path").isRefused("/no/such/path")

	report, status, fix := c.check()
	if report.Isolation != "landlock" || status["namespaces"] != "missing" || !strings.Contains(fix["namespaces"], fixWord) {
		c.t.Errorf("want no namespaces, and %q in the fix: %+v", fixWord, report)
	}
}

func TestFallbackHere(t *testing.T) {
	c := newCaller(t)
	switch testbed.Scenario() {
	case testbed.NoNamespaces:
		c.wantFallback("max_user_namespaces")
	case testbed.InDocker:
		c.wantFallback("seccomp=unconfined")
	default:
		o, r := c.runForResult("exit", "--", "true")
		o.check(r.Enforced.Isolation == "namespaces" && o.Stderr == "", "no fallback on a host with namespaces: %+v", r)
	}
}

func TestFallbackWhereProcCannotBeMounted(t *testing.T) {
	c := newCaller(t)
	// As in a container: a mount that a more privileged namespace put over part of /proc.
	c.afterMounting("mount --bind /dev/null /proc/keys")
	if isRoot() {
		c.wrapper = append(c.wrapper, "unshare", "--map-root-user")
	}
	c.wantFallback("systempaths=unconfined")
}

// Ubuntu's AppArmor grants the namespace and denies every capability in it. So does this profile.
func TestFallbackWhereNamespacesComeWithoutCapabilities(t *testing.T) {
	if _, err := exec.LookPath("apparmor_parser"); err != nil || testbed.Scenario() != "root" {
		t.Skip("it loads an AppArmor profile, which is for root in a guest")
	}
	c := newCaller(t)
	profile := c.write(c.top+"/profile", `profile lockrun-test-no-capabilities flags=(attach_disconnected) {
		file, network, unix, signal, ptrace, mount, umount, pivot_root, deny capability, }`)
	c.outside("apparmor_parser -K -r " + profile).exits(0)
	t.Cleanup(func() { c.outside("apparmor_parser -R " + profile).exits(0) })
	c.write(c.home+"/secret", "text")
	c.outside("chown -R nobody " + c.top).exits(0)
	c.setenv("LOCKRUN_HOME", c.top+"/data")
	c.wrapper = []string{"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "aa-exec", "-p", "lockrun-test-no-capabilities", "--"}
	c.finish(c.program(slices.Concat(c.wrapper, []string{"unshare", "--user", "true"})...)).exits(0)
	c.wantFallback("apparmor_parser")
}

func TestCheckAgreesWithRuns(t *testing.T) {
	c := newCaller(t)
	report, status, _ := c.check()
	if report.Isolation != "namespaces" || report.LandlockABI != landlockABI() || status["landlock"] != "ok" || status["seccomp"] != "ok" {
		t.Errorf("want every layer, have %+v", report)
	}
	for name, value := range map[string]string{"memory": "64M", "cpus": "1"} {
		want := "ok"
		if o := c.run("--"+name, value, "--", "true"); o.Code != 0 {
			want = "missing"
		} else if strings.Contains(o.Stderr, "degraded") {
			want = "degraded"
		}
		if status[name] != want {
			t.Errorf("check says that %s is %s, and a run that it is %s", name, status[name], want)
		}
	}
	o := c.run("check").exits(0)
	o.check(strings.HasPrefix(o.Stdout, "namespaces  ok") && strings.Count(o.Stdout, "\n") < 24, "a short table")
	c.run("check", "--yaml").isRefused("--yaml")
}

func TestSubordinateIDs(t *testing.T) {
	c := newCaller(t)
	if isRoot() {
		t.Skip("concerns an ordinary user")
	}
	const countRanges = "wc -l < /proc/self/uid_map"
	if testbed.Scenario() != "user" {
		if c.outside(`grep -q "^$(id -un):" /etc/subuid`).Code != 0 {
			c.inside(countRanges, "-u", "0").prints("1\n")
		}
		return
	}
	c.outside("unshare --map-auto --map-root-user sh -c 'touch owned; chown 33:44 owned'").exits(0)
	c.inside("stat -c %u:%g owned; touch new; "+countRanges, "-u", "0", "-w", ".").prints("33:44\n2\n")
	c.inside("id -u; touch other; "+countRanges, "-u", "500", "-w", ".").prints("500\n3\n")
	c.outside("find new other ! -user $UID").prints("")

	for _, whereHelpersFail := range []string{"unshare --map-current-user", "setpriv --no-new-privs"} {
		c.outside(whereHelpersFail + " $LOCKRUN -u 0 -- sh -c '" + countRanges + "'").prints("1\n")
	}

	c.setenv("PATH", c.mkdir(c.top+"/no-helpers"))
	c.run("-u", "0", "--", "/usr/bin/stat", "-c", "%u", "owned").prints("65534\n")
}
