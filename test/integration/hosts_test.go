package integration

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

// scenarioVariable names the kind of host that the tests run on, where that is known.
const scenarioVariable = "LOCKRUN_TEST_SCENARIO"

const (
	// noCgroup is an ordinary user who can make no cgroup.
	noCgroup = "no-cgroup"
	// noNamespaces is the same user with user namespaces switched off.
	noNamespaces = "no-namespaces"
	// inDocker is root in Docker's default container.
	inDocker = "docker"
)

func lacksNamespaces() bool {
	return slices.Contains([]string{noNamespaces, inDocker}, os.Getenv(scenarioVariable))
}

// isEmulated reports whether the tests run in a guest, where each program takes long to start.
func isEmulated() bool { return slices.Contains([]string{"root", "user"}, os.Getenv(scenarioVariable)) }

// isolation names this host's mode, so that lockrun need not say that it fell back.
func isolation() string {
	if lacksNamespaces() {
		return "--isolation=landlock"
	}
	return "--isolation=auto"
}

// asRootInside returns the options for the most privileged user that this host can give a command.
func asRootInside() []string {
	if lacksNamespaces() {
		return nil
	}
	return []string{"-u", "0"}
}

// commonCases are what users hit most, and must be right on every host.
const commonCases = "Python|RenameAcrossDirectories|Shims|ShellTools|MakeAndC|GitCommit|Timeout$|BackgroundProcess|ExitStatus|" +
	"BytesPass|LargeProgram|MemoryLimit$|MemoryLimitIgnores|CPUTimeLimit|NothingOutlives|JobControl|VirtualEnvironment|CowDirectory"

func testsForAnyHost() string {
	pattern := commonCases + "|FallbackHere"
	if !testing.Short() {
		pattern += "|Real|GoBuild|ToolchainsBring|MaxOutput|MemoryLimitCoversTheWholeTree|Signal|TimeoutHolds|Redirections|" +
			"TypedAhead|WindowSize|CtrlC|CtrlZ|TerminalModes|TerminalInA|InputCannot|CallersTerminal|NoSetID|NoDevice|Cow|KilledApply|BoxFiles|BoxChanges|BoxSnapshot|" +
			"Box(Exec|Commands|Timeout|Command|Terminal|Shell$|ShellMatches|Job|Keeps|Pause|Outlasts|Disk|IsTold)|Ordinary|Nested"
	}
	return "^Test(" + pattern + ")"
}

// withoutUserNamespaces runs a command as an ordinary user who can make none. The setting belongs to
// the user namespace that this makes.
var withoutUserNamespaces = []string{
	"unshare", "--map-user=1000", "--map-group=1000", "--keep-caps", "sh", "-ec",
	`echo 0 > /proc/sys/user/max_user_namespaces; exec setpriv --inh-caps=-all --ambient-caps=-all "$@"`, "sh",
}

func TestAsUserWithoutCgroup(t *testing.T) {
	pattern := ""
	if testing.Short() {
		pattern = "^Test(" + commonCases + "|Pids|CPUs|Strict|ImageLayers$)"
	}
	rerunAsNobody(t, noCgroup, pattern, nil)
}

func TestAsUserWithoutNamespaces(t *testing.T) {
	rerunAsNobody(t, noNamespaces, "", withoutUserNamespaces)
}

// rerunAsNobody runs this package's tests again, as nobody and under a wrapper.
func rerunAsNobody(t *testing.T, scenario, pattern string, wrapper []string) {
	needRoot(t)
	t.Parallel()
	self, err := os.Executable()
	testbed.Must(t, err)
	dir := testbed.TempDir(t)
	tests := testbed.WriteFile(t, dir+"/tests", testbed.ReadFile(t, self), 0o755)
	lockrun := testbed.WriteFile(t, dir+"/lockrun", testbed.ReadFile(t, testbed.Binary(t)), 0o755)

	path := systemPath
	if goTool, err := exec.LookPath("go"); err == nil {
		path += ":" + filepath.Dir(goTool)
	}
	for _, name := range []string{"uv", "mise"} { // they are installed under root's HOME
		if program, err := exec.LookPath(name); err == nil {
			path += ":" + filepath.Dir(testbed.WriteFile(t, dir+"/"+name+"/"+name, testbed.ReadFile(t, program), 0o755))
		}
	}
	cmd := exec.Command("setpriv", slices.Concat([]string{"--reuid=65534", "--regid=65534", "--clear-groups"}, wrapper,
		[]string{tests, "-test.v", "-test.timeout=14m", "-test.run=" + pattern, fmt.Sprint("-test.short=", testing.Short() || scenario == noCgroup)})...)
	cmd.Dir, cmd.Env = dir, []string{"PATH=" + path, "LOCKRUN_BIN=" + lockrun, scenarioVariable + "=" + scenario}
	output, err := cmd.CombinedOutput()

	var details strings.Builder
	for line := range strings.Lines(string(output)) {
		if !strings.HasPrefix(line, "=== ") && !strings.Contains(line, "--- PASS") && !strings.Contains(line, "--- SKIP") {
			details.WriteString("| " + line)
		}
	}
	passed := strings.Count(string(output), "--- PASS")
	if err != nil || passed == 0 {
		t.Errorf("%v\n%s", err, &details)
	}
	t.Logf("%d passed, %d skipped", passed, strings.Count(string(output), "--- SKIP"))
}
