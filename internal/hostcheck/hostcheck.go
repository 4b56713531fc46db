// Package hostcheck is `lockrun check`. It finds out what a host can enforce by running real sandboxes.
package hostcheck

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/lockrun/lockrun/internal/landlock"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/sandbox"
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
	// Isolation is what --isolation auto picks.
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
	if namespaces.Failure == "" {
		report.Isolation = policy.IsolationNamespaces
	} else if onHost.Failure == "" {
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
	if t.Failure != "" {
		return Check{"namespaces", Missing, t.Failure, namespacesFix(t)}
	}
	return Check{Name: "namespaces", Status: OK, Detail: "user, mount, pid, net, ipc, uts, cgroup"}
}

func checkLandlock(abi int, t trial) Check {
	switch {
	case abi == 0 && landlock.KernelABI() == 0:
		return Check{"landlock", Missing, "the kernel does not offer it", "boot Linux 5.13 or later with landlock in its lsm= list; in a container, allow the landlock calls"}
	case t.Failure != "":
		return Check{"landlock", Degraded, "--isolation landlock cannot run: " + t.Failure, "run outside any other sandbox that holds a seccomp listener"}
	case abi < landlock.ABIRefer:
		return Check{"landlock", Degraded, "ABI 1 refuses renames between directories, so only --isolation landlock uses it, and rustc fails there", "boot Linux 5.19 or later"}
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
	if t.Failure != "" {
		return Check{name, Missing, t.Failure, fix}
	}
	if weakness := t.WeakLimits[name]; weakness != "" {
		return Check{name, Degraded, weakness, fix}
	}
	if name != "disk" && !strings.HasPrefix(method, "cgroup") { // Enforced.Limits names the weakest method of any limit
		method = "a cgroup"
	}
	return Check{Name: name, Status: OK, Detail: "enforced by " + method}
}

// checkUsers asks, for root, whether the sandbox gets a spare host id, and for a user, whether it gets more than one id.
func checkUsers(plain trial) Check {
	const name = "users"
	if os.Geteuid() == 0 {
		if plain.AsHostRoot != "" {
			return Check{name, Degraded, plain.AsHostRoot, "run as an ordinary user, or from a filesystem with id-mapped mounts (ext4, xfs, btrfs)"}
		}
		if t := tryOverlay(); t.UnmappableLayers {
			return Check{name, Degraded, "with --cow, --image or --rootfs, " + t.AsHostRoot, "run as an ordinary user, or boot Linux 5.19 or later"}
		}
		return Check{Name: name, Status: OK, Detail: "the command runs as a host id of its own"}
	}
	t := try("-u", "0", "--", "cat", "/proc/self/uid_map")
	if t.Failure == "" && strings.Count(t.stdout, "\n") > 1 {
		return Check{Name: name, Status: OK, Detail: "several ids inside, from /etc/subuid"}
	}
	return Check{name, Degraded, strings.TrimSuffix("one id inside: "+t.Failure, ": "),
		"install uidmap, and: sudo usermod --add-subuids 100000-165535 --add-subgids 100000-165535 $USER"}
}
