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

func lacksNamespaces() bool {
	return slices.Contains([]string{testbed.NoNamespaces, testbed.InDocker}, testbed.Scenario())
}

// isolation returns the option that selects this host's mode, so that lockrun prints no message about a fallback.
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

// secondsToAct returns a time limit that must not run out before the test's next steps, which take far longer in a guest.
func secondsToAct(onAHost int) string {
	if testbed.InGuest() {
		return fmt.Sprint(10 * onAHost)
	}
	return fmt.Sprint(onAHost)
}

// commonCases and toolchainCases are what users hit most, and must be right on every host. The second are slow in an emulated guest.
const (
	commonCases = "RenameAcrossDirectories|ShellTools|GitCommit$|Timeout$|BackgroundProcess|ExitStatus|" +
		"BytesPass|LargeProgram|MemoryLimit$|MemoryLimitIgnores|CPUTimeLimit|NothingOutlives|JobControl|CowDirectory"
	toolchainCases = "Python|Shims|MakeAndC|GitCommit|VirtualEnvironment"
)

// testsForAnyHost returns the pattern of the tests that also pass without namespaces.
func testsForAnyHost() string {
	pattern := commonCases + "|FallbackHere"
	if !testing.Short() {
		pattern += "|" + toolchainCases + "|Real|GoBuild|ToolchainsBring|MaxOutput|MemoryLimitCoversTheWholeTree|Signal|TimeoutHolds|Redirections|" +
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
		pattern = "^Test(" + commonCases + "|" + toolchainCases + "|Pids|CPUs|Strict|ImageLayers$)"
	}
	rerunAsNobody(t, testbed.NoCgroup, pattern, nil)
}

func TestAsUserWithoutNamespaces(t *testing.T) {
	rerunAsNobody(t, testbed.NoNamespaces, "", withoutUserNamespaces)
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
		[]string{tests, "-test.v", "-test.timeout=14m", "-test.run=" + pattern, fmt.Sprint("-test.short=", testing.Short() || scenario == testbed.NoCgroup)})...)
	cmd.Dir, cmd.Env = dir, []string{"PATH=" + path, "LOCKRUN_BIN=" + lockrun, testbed.ScenarioVariable + "=" + scenario}
	output, err := cmd.CombinedOutput()

	passed := strings.Count(string(output), "--- PASS")
	if err != nil || passed == 0 {
		t.Errorf("%v\n%s", err, withoutPassedTests(string(output)))
	}
	t.Logf("%d passed, %d skipped", passed, strings.Count(string(output), "--- SKIP"))
}

// withoutPassedTests returns the output of go test -v, less what belongs to the tests that passed or were skipped.
func withoutPassedTests(output string) string {
	var kept strings.Builder
	isWanted := true
	for line := range strings.Lines(output) {
		switch fields := strings.Fields(line); {
		case len(fields) == 3 && fields[0] == "===":
			isWanted = !strings.Contains(output, "--- PASS: "+fields[2]+" ") && !strings.Contains(output, "--- SKIP: "+fields[2]+" ")
		case len(fields) == 4 && fields[0] == "---" && fields[1] != "FAIL:":
			isWanted = true // a panic or a timeout may follow
		case isWanted || strings.Contains(line, "--- FAIL") || strings.HasPrefix(line, "panic:"):
			kept.WriteString("| " + line)
		}
	}
	return kept.String()
}
