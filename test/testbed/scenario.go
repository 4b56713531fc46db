package testbed

import "os"

// ScenarioVariable is the environment variable that says where, and as whom, the tests run.
// It is unset in an ordinary run. In a guest it holds a name from the table in test/vm/guest.
const ScenarioVariable = "LOCKRUN_TEST_SCENARIO"

// The scenarios in which a test runs test/integration again.
const (
	// NoCgroup is an ordinary user who cannot make a cgroup.
	NoCgroup = "no-cgroup"
	// NoNamespaces is the same user with user namespaces switched off.
	NoNamespaces = "no-namespaces"
	// InDocker is root in Docker's default container.
	InDocker = "docker"
)

// Scenario returns the value of [ScenarioVariable].
func Scenario() string { return os.Getenv(ScenarioVariable) }

// InGuest reports whether test/vm/guest started the tests. The machine is then disposable, has systemd
// and cgroup v2, and is slow to start programs.
func InGuest() bool {
	switch Scenario() {
	case "", NoCgroup, NoNamespaces, InDocker:
		return false
	}
	return true
}
