// Package integration tests single runs and boxes by driving the built binary. Start with [caller],
// which runs lockrun, and [outcome], which checks how it ended.
package integration

import (
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/test/testbed"
)

const systemPath = "/usr/sbin:/usr/bin:/sbin:/bin"

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == editorFlag {
		editorMain(os.Args[2:])
		return
	}
	flag.Parse()
	if run := flag.Lookup("test.run"); lacksNamespaces() && run.Value.String() == "" {
		_ = run.Value.Set(testsForAnyHost())
	}
	testbed.Main(m)
}

// caller is someone at a shell, with a HOME of their own and a project inside it.
type caller struct {
	t *testing.T
	// top is the test's scratch directory. It contains home, and any file that must be outside home.
	top, home string
	// dir is the working directory.
	dir string
	env []string
	// wrapper is a command that runs lockrun, given as its last arguments.
	wrapper []string
}

// newCaller returns a caller in a new scratch directory, and marks the test as parallel.
func newCaller(t *testing.T) *caller {
	t.Helper()
	t.Parallel()
	return newSerialCaller(t)
}

func newSerialCaller(t *testing.T) *caller {
	t.Helper()
	top := testbed.TempDir(t)
	c := &caller{t: t, top: top, home: top + "/home", dir: top + "/home/project"}
	c.mkdir(c.dir)
	c.env = []string{
		"PATH=" + systemPath, "HOME=" + c.home, "LANG=C.UTF-8", "TERM=dumb",
		"LOCKRUN_HOME=" + testbed.SharedDir(t) + "/data", "LOCKRUN=" + testbed.Binary(t),
	}
	for _, name := range []string{"XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS"} {
		if value, set := os.LookupEnv(name); set {
			c.setenv(name, value)
		}
	}
	return c
}

func (c *caller) setenv(name, value string) { c.env = append(c.env, name+"="+value) }

// path makes a name absolute.
func (c *caller) path(name string) string {
	if strings.HasPrefix(name, "/") {
		return name
	}
	return c.dir + "/" + name
}

func (c *caller) mkdir(name string) string {
	c.t.Helper()
	testbed.Must(c.t, os.MkdirAll(c.path(name), 0o755))
	return c.path(name)
}

func (c *caller) write(name, content string) string {
	c.t.Helper()
	return testbed.WriteFile(c.t, c.path(name), content, 0o644)
}

func (c *caller) writeProgram(name, content string) string {
	c.t.Helper()
	return testbed.WriteFile(c.t, c.path(name), content, 0o755)
}

func (c *caller) stat(name string) (stat unix.Stat_t) {
	c.t.Helper()
	testbed.Must(c.t, unix.Lstat(c.path(name), &stat))
	return stat
}

func (c *caller) wantFile(name, want string) {
	c.t.Helper()
	if got := testbed.ReadFile(c.t, c.path(name)); got != want {
		c.t.Errorf("%s holds %.500q, want %.500q", name, got, want)
	}
}

func (c *caller) wantNoFile(name string) {
	c.t.Helper()
	if _, err := os.Lstat(c.path(name)); err == nil {
		c.t.Errorf("%s exists on the host", name)
	}
}

// program prepares a command that runs outside any sandbox.
func (c *caller) program(args ...string) *exec.Cmd {
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir, cmd.Env = c.dir, c.env
	return cmd
}

func (c *caller) lockrun(args ...string) *exec.Cmd {
	return c.program(slices.Concat(c.wrapper, []string{testbed.Binary(c.t)}, args)...)
}

func (c *caller) finish(cmd *exec.Cmd) outcome {
	c.t.Helper()
	return c.wait(testbed.Start(c.t, cmd))
}

func (c *caller) wait(process *testbed.Process) outcome {
	c.t.Helper()
	return outcome{process.Wait(), c.t}
}

// run runs lockrun.
func (c *caller) run(args ...string) outcome {
	c.t.Helper()
	return c.finish(c.lockrun(args...))
}

func shell(script string, options ...string) []string {
	return slices.Concat(options, []string{"--", "sh", "-c", script})
}

func python(program string, options ...string) []string {
	return slices.Concat(options, []string{"--", "python3", "-c", program})
}

// inside runs a script in a sandbox.
func (c *caller) inside(script string, options ...string) outcome {
	c.t.Helper()
	return c.run(shell(script, options...)...)
}

// outside runs a script on the host, where $LOCKRUN is lockrun.
func (c *caller) outside(script string) outcome {
	c.t.Helper()
	return c.finish(c.program("bash", "-c", script))
}

// afterMounting makes each later run start in a mount namespace of its own, once a script has run there.
func (c *caller) afterMounting(script string) {
	c.wrapper = []string{"unshare", "--mount", "sh", "-ec", script + `; exec "$@"`, "sh"}
	if !isRoot() {
		c.wrapper = slices.Insert(c.wrapper, 1, "--map-root-user")
	}
}

func isRoot() bool { return os.Geteuid() == 0 }

func landlockABI() int {
	abi, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	if errno != 0 {
		return 0
	}
	return int(abi)
}

// outcome is how a command ended. Its methods are checks, which can be chained.
type outcome struct {
	testbed.Outcome
	t *testing.T
}

func (o outcome) check(ok bool, format string, args ...any) outcome {
	o.t.Helper()
	if !ok {
		o.t.Errorf("want "+format+"\n%v", append(args, o.Outcome)...)
	}
	return o
}

func (o outcome) exits(code int) outcome {
	o.t.Helper()
	return o.check(o.Code == code, "status %d", code)
}

func (o outcome) hasStdout(text string) outcome {
	o.t.Helper()
	return o.check(o.Stdout == text, "stdout %.500q", text)
}

func (o outcome) hasInStderr(text string) outcome {
	o.t.Helper()
	return o.check(strings.Contains(o.Stderr, text), "%q in stderr", text)
}

// prints checks for success with exactly this on stdout.
func (o outcome) prints(text string) outcome {
	o.t.Helper()
	return o.check(o.Code == 0 && o.Stdout == text, "status 0 and stdout %.500q", text)
}

// fails checks that the command started, and then failed with these words.
func (o outcome) fails(words string) outcome {
	o.t.Helper()
	if lacksNamespaces() && (words == "Read-only" || words == "No such file") {
		words = "Permission denied" // Landlock gives EACCES for both
	}
	return o.check(o.Code > 0 && o.Code < 124 && strings.Contains(o.Stderr, words), "the command to fail with %q", words)
}

// messages returns lockrun's own lines, except the "degraded" line, which depends on the host.
func (o outcome) messages() (lines []string) {
	for line := range strings.Lines(o.Stderr) {
		if _, message, found := strings.Cut(line, "lockrun: "); found && !strings.HasPrefix(message, "degraded: ") {
			lines = append(lines, message)
		}
	}
	return lines
}

// says checks that lockrun printed exactly one message, which contains all these words.
func (o outcome) says(words ...string) outcome {
	o.t.Helper()
	lines := o.messages()
	return o.check(len(lines) == 1 && !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(lines[0], word) }),
		"one line from lockrun, with %q", words)
}

func (o outcome) saysNothing() outcome {
	o.t.Helper()
	return o.check(len(o.messages()) == 0, "no line from lockrun")
}

// isRefused checks that lockrun itself failed, with a single line that contains all these words.
func (o outcome) isRefused(words ...string) outcome {
	o.t.Helper()
	return o.exits(125).hasStdout("").says(words...).check(strings.Count(o.Stderr, "\n") == 1, "one line on stderr")
}

type result struct {
	Version         int
	Reason          string
	ExitCode        int `json:"exit_code"`
	Signal          int
	Error           string
	WallMillis      float64 `json:"wall_ms"`
	CPUMillis       float64 `json:"cpu_ms"`
	PeakMemoryBytes int64   `json:"peak_memory_bytes"`
	OutputTruncated bool    `json:"output_truncated"`
	Enforced        struct {
		Isolation   string
		LandlockABI int `json:"landlock_abi"`
		Seccomp     bool
		Limits      string
	}
	Degraded      []string
	LimitsReached []string `json:"limits_reached"`
}

func (c *caller) readResult(name string) (r result) {
	c.t.Helper()
	testbed.Must(c.t, json.Unmarshal([]byte(testbed.ReadFile(c.t, c.path(name))), &r))
	return r
}

// runForResult runs lockrun with --result, and checks the reason and the status there.
func (c *caller) runForResult(reason string, args ...string) (outcome, result) {
	c.t.Helper()
	path := c.top + "/result.json"
	o := c.run(append([]string{"--result", path}, args...)...)
	r := c.readResult(path)
	return o.check(r.Reason == reason && r.ExitCode == o.Code, "reason %q and the same status in the result %+v", reason, r), r
}
