// Package engines_test runs containers on lockrun through real engines. They change the machine, so
// the tests run only in a guest of make test-vm.
package engines_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

// client is an engine's command, with the flags that point it at the test's daemon.
type client []string

func (c client) command(args ...string) *exec.Cmd {
	return exec.Command(c[0], slices.Concat(c[1:], args)...)
}

// with returns a client that has these arguments too.
func (c client) with(args ...string) client { return slices.Concat(c, args) }

// exits runs the client, and checks its exit status.
func (c client) exits(t *testing.T, code int, args ...string) testbed.Outcome {
	t.Helper()
	outcome := testbed.Run(t, c.command(args...))
	if outcome.Code != code {
		t.Fatalf("want status %d: %v", code, outcome)
	}
	return outcome
}

// ok checks for success, and returns the output with one space between its words.
func (c client) ok(t *testing.T, args ...string) string {
	t.Helper()
	return words(c.exits(t, 0, args...).Stdout)
}

func words(text string) string { return strings.Join(strings.Fields(text), " ") }

func (c client) prints(t *testing.T, want string, args ...string) {
	t.Helper()
	if got := c.ok(t, args...); got != want {
		t.Fatalf("%q printed %q, want %q", args, got, want)
	}
}

func contains(t *testing.T, text, want string) {
	t.Helper()
	if !strings.Contains(text, want) {
		t.Fatalf("want %q in %q", want, text)
	}
}

// writable returns a script that prints each of these directories in which it can create a file.
func writable(dirs string) string {
	return "for d in " + dirs + "; do echo 2>/dev/null >$d/new && echo $d; done; true"
}

// interactive checks that a client which runs "sh" relays a terminal both ways, and the exit status.
func interactive(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	term := testbed.NewTerminal(t)
	process := term.Start(cmd)
	term.Expect("# ")
	term.Type("tty; exit 5\r")
	term.Expect("/dev/pts/")
	if outcome := process.Wait(); outcome.Code != 5 {
		t.Fatalf("%v\nscreen: %q", outcome, term.Screen())
	}
}

// ranOnLockrun looks for lockrun's state, since an engine that misread its settings would use runc.
func ranOnLockrun(t *testing.T, statePattern string) {
	t.Helper()
	if found, _ := filepath.Glob(statePattern + "/container.json"); len(found) != 1 {
		t.Fatalf("lockrun has no state at %s", statePattern)
	}
}

func needScenario(t *testing.T, names ...string) {
	t.Helper()
	if !slices.Contains(names, testbed.Scenario()) {
		t.Skipf("needs the %s scenario of make test-vm", names[0])
	}
}

// documented returns the code block of docs/oci.md that contains text.
func documented(t *testing.T, text string) string {
	t.Helper()
	for _, block := range regexp.MustCompile("(?ms)^```\\w+\n(.*?)^```$").FindAllStringSubmatch(testbed.ReadFile(t, "../../docs/oci.md"), -1) {
		if strings.Contains(block[1], text) {
			return block[1]
		}
	}
	t.Fatalf("no code block of docs/oci.md contains %q", text)
	return ""
}

// startDaemon runs a daemon for the length of a test, and returns once its log says that it is ready.
func startDaemon(t *testing.T, ready string, args ...string) {
	log, err := os.Create(testbed.TempDir(t) + "/log")
	testbed.Must(t, err)
	defer log.Close()
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Stdout, cmd.Stderr = log, log
	daemon := testbed.Start(t, cmd)
	t.Cleanup(func() {
		if text := testbed.ReadFile(t, log.Name()); t.Failed() {
			t.Logf("the end of %s's log:\n%s", args[0], text[max(len(text)-3000, 0):])
		}
		_ = cmd.Process.Signal(syscall.SIGTERM)
		daemon.Wait()
	})
	testbed.WaitFor(t, args[0]+" to start", func() bool {
		return daemon.Exited() || strings.Contains(testbed.ReadFile(t, log.Name()), ready)
	})
	if daemon.Exited() {
		t.Fatalf("%s ended", args[0])
	}
}

// daemonDir returns a directory for a daemon's data. It is left behind, with whatever is mounted in it.
func daemonDir(t *testing.T) string {
	needScenario(t, "engines", "k8s")
	dir, err := os.MkdirTemp("", "engine")
	testbed.Must(t, err)
	testbed.Must(t, os.Chmod(dir, 0o755))
	return dir
}
