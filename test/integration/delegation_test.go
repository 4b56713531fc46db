package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

// systemdManager returns the flag that names the systemd of the tests' user.
func systemdManager(t *testing.T) string {
	manager, known := map[string]string{"root": "--system", "user": "--user"}[testbed.Scenario()]
	if !known {
		t.Skip("it starts systemd units, which is for a guest")
	}
	return manager
}

// A scope would escape the unit's own limit, so the unit is the only place for the cgroup.
func TestCgroupInAUnitThatIsNotDelegatedIsReported(t *testing.T) {
	manager, c := systemdManager(t), newCaller(t)
	for delegate, want := range map[string]bool{"no": true, "yes": false} {
		c.wrapper = []string{"systemd-run", manager, "--quiet", "--scope", "-p", "MemoryMax=1G", "-p", "Delegate=" + delegate}
		o, r := c.runForResult("exit", "-m", "64M", "--", "true")
		o.check(r.Enforced.Limits == "cgroup2" && strings.Contains(strings.Join(r.Degraded, "\n"), "Delegate=yes") == want, "a report (%t) in %+v", want, r)
	}
}

func TestCgroupIsMadeOnlyWhereSystemdDelegates(t *testing.T) {
	manager := systemdManager(t)
	for name, test := range map[string]struct {
		// script starts lockrun in the caller's unit.
		script, delegate string
	}{
		"shared":    {`env -u XDG_RUNTIME_DIR -u DBUS_SESSION_BUS_ADDRESS "$@"; exit`, "no"},
		"alone":     {`exec "$@"`, "no"},
		"delegated": {`exec "$@"`, "yes"},
	} {
		t.Run(name, func(t *testing.T) {
			c, unit, sleep := newCaller(t), fmt.Sprintf("caller-%s-%d.scope", name, os.Getpid()), uniqueSleep()
			c.wrapper = []string{"systemd-run", manager, "--quiet", "--scope", "--unit", unit, "-p", "Delegate=" + test.delegate, "sh", "-c", test.script, "sh"}
			process := testbed.Start(t, c.lockrun(shell("echo ready; "+sleep, "-m", "64M", "--cpus", "0.9")...))
			process.Await("ready")
			testbed.WaitFor(t, "the command", func() bool { return len(processesRunning(sleep)) == 1 })
			group := cgroupRoot + strings.TrimSpace(strings.TrimPrefix(testbed.ReadFile(t, processesRunning(sleep)[0]+"/cgroup"), "0::"))
			scope := filepath.Dir(group)
			show := "systemctl " + manager + " show --value -p Delegate " + filepath.Base(scope)
			c.outside(show+" && cat "+group+"/{memory,cpu}.max").prints("yes\n67108864\n90000 100000\n").
				check((filepath.Base(scope) == unit) == (test.delegate == "yes"), "the caller's unit only if it is delegated, not %s", group)

			c.outside("systemctl " + manager + " kill --signal KILL " + unit).exits(0)
			testbed.WaitFor(t, "the sandbox and its scope to go with the caller's unit", func() bool {
				return len(processesRunning(sleep)) == 0 && !slices.Contains(cgroupsBeneath(cgroupRoot, ".scope"), scope)
			})
		})
	}
}
