// Package hostcheck is `lockrun check`. It finds out what a host can enforce by running real sandboxes.
package hostcheck

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/lockrun/lockrun/internal/landlock"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/sandbox"
	"github.com/lockrun/lockrun/internal/sandbox/result"
)

// The values of [Check.Status].
const (
	OK       = "ok"
	Degraded = "degraded"
	Missing  = "missing"
)

// NoIsolation is [Report.Isolation] where no sandbox can run.
const NoIsolation = "none"

// Report is what this host can enforce for this caller.
type Report struct {
	Version int `json:"version"`
	// Isolation is what --isolation auto comes to.
	Isolation   string  `json:"isolation"`
	LandlockABI int     `json:"landlock_abi"`
	Checks      []Check `json:"checks"`
}

// Check is one protection.
type Check struct {
	Name   string `json:"name"`
	Status string `json:"status"`
	Detail string `json:"detail"`
	Fix    string `json:"fix,omitempty"`
}

// trial is how one sandbox went.
type trial struct {
	result.Result
	stdout string
}

// failure returns why the sandbox did not run, or "".
func (t trial) failure() string {
	switch {
	case t.Error != nil:
		return strings.TrimSuffix(*t.Error, "; see lockrun check")
	case t.ExitCode != 0:
		return fmt.Sprintf("the trial command exited with status %d", t.ExitCode)
	}
	return ""
}

// weakness returns the line of degraded that has this word, or "".
func (t trial) weakness(word string) string {
	if i := slices.IndexFunc(t.Degraded, func(line string) bool { return strings.Contains(line, word) }); i >= 0 {
		return t.Degraded[i]
	}
	return ""
}

// try runs this binary, since a sandbox takes over its process's stdio and signals.
func try(options ...string) (t trial) {
	if !slices.Contains(options, "--") {
		options = append(options, "--", "true")
	}
	reader, writer, err := os.Pipe()
	if err != nil {
		return trial{Result: result.Failure(err)}
	}
	defer reader.Close()
	var stdout bytes.Buffer
	cmd := exec.Command("/proc/self/exe", append([]string{"--result", "/dev/fd/3", "-t", "60"}, options...)...)
	cmd.Stdout, cmd.ExtraFiles = &stdout, []*os.File{writer}
	runErr := cmd.Run()
	writer.Close()
	if text, _ := io.ReadAll(reader); json.Unmarshal(text, &t.Result) != nil {
		t.Result = result.Failure(fmt.Errorf("the trial gave no result: %w", runErr))
	}
	t.stdout = stdout.String()
	return t
}

// Run tries each protection.
func Run() Report {
	if err := sandbox.CheckNotNested(); err != nil {
		report := Report{Version: 1, Isolation: NoIsolation}
		for _, name := range []string{"namespaces", "landlock", "seccomp"} {
			report.Checks = append(report.Checks, Check{name, Missing, err.Error(), "run lockrun outside the other sandbox"})
		}
		return report
	}
	namespaces, onHost := try("--isolation", policy.IsolationNamespaces), try("--isolation", policy.IsolationLandlock)
	report := Report{Version: 1, Isolation: NoIsolation, LandlockABI: max(namespaces.Enforced.LandlockABI, onHost.Enforced.LandlockABI)}
	if namespaces.failure() == "" {
		report.Isolation = policy.IsolationNamespaces
	} else if onHost.failure() == "" {
		report.Isolation = policy.IsolationLandlock
	}
	report.Checks = []Check{checkNamespaces(namespaces), checkLandlock(report.LandlockABI, onHost), checkSeccomp(namespaces, onHost)}
	if report.Isolation == NoIsolation {
		return report
	}
	for _, limit := range [][2]string{{"memory", "256M"}, {"pids", "100"}, {"cpus", "1"}, {"cpu-time", "60"}, {"disk", "16M"}} {
		report.Checks = append(report.Checks, checkLimit(limit[0], try("--"+limit[0], limit[1])))
	}
	if report.Isolation == policy.IsolationNamespaces {
		report.Checks = append(report.Checks, checkUsers(namespaces))
	}
	return report
}

func checkNamespaces(t trial) Check {
	if failure := t.failure(); failure != "" {
		return Check{"namespaces", Missing, failure, namespacesFix(failure)}
	}
	return Check{Name: "namespaces", Status: OK, Detail: "user, mount, pid, net, ipc, uts, cgroup"}
}

func checkLandlock(abi int, t trial) Check {
	switch {
	case abi == 0 && landlock.KernelABI() == 0:
		return Check{"landlock", Missing, "the kernel does not offer it", "boot Linux 5.13 or later with landlock in its lsm= list; in a container, allow the landlock calls"}
	case t.failure() != "":
		return Check{"landlock", Degraded, "--isolation landlock cannot run: " + t.failure(), "run outside any other sandbox that holds a seccomp listener"}
	}
	return Check{Name: "landlock", Status: OK, Detail: fmt.Sprintf("ABI %d; --isolation landlock works", abi)}
}

func checkSeccomp(trials ...trial) Check {
	if slices.ContainsFunc(trials, func(t trial) bool { return t.Enforced.Seccomp }) {
		return Check{Name: "seccomp", Status: OK, Detail: "allow-list loaded"}
	}
	return Check{"seccomp", Missing, "no sandbox got as far as loading a filter", "mend the above; the kernel needs CONFIG_SECCOMP_FILTER"}
}

func checkLimit(name string, t trial) Check {
	fix, method := cgroupFix(name), t.Enforced.Limits
	if name == "disk" {
		fix, method = "make namespaces available", "a tmpfs of that size"
	}
	if failure := t.failure(); failure != "" {
		return Check{name, Missing, failure, fix}
	}
	if weakness := t.weakness("--" + name); weakness != "" {
		return Check{name, Degraded, weakness, fix}
	}
	if name != "disk" && !strings.HasPrefix(method, "cgroup") { // that names the weakest, which was another limit's
		method = "a cgroup"
	}
	return Check{Name: name, Status: OK, Detail: "held by " + method}
}

// checkUsers is about what keeps root's files from root's sandbox, or gives a user's more than one id.
func checkUsers(plain trial) Check {
	const name = "users"
	if os.Geteuid() == 0 {
		if weakness := plain.weakness("root-only"); weakness != "" {
			return Check{name, Degraded, weakness, "run as an ordinary user, or from a filesystem with id-mapped mounts (ext4, xfs, btrfs)"}
		}
		return Check{Name: name, Status: OK, Detail: "the command runs as a host id of its own"}
	}
	t := try("-u", "0", "--", "cat", "/proc/self/uid_map")
	if t.failure() == "" && strings.Count(t.stdout, "\n") > 1 {
		return Check{Name: name, Status: OK, Detail: "several ids inside, from /etc/subuid"}
	}
	return Check{name, Degraded, strings.TrimSuffix("one id inside: "+t.failure(), ": "),
		"install uidmap, and: sudo usermod --add-subuids 100000-165535 --add-subgids 100000-165535 $USER"}
}
