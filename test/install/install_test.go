// Package install_test installs lockrun in each documented way, into scratch directories, and uses it there.
package install_test

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

const repo = "../.."

func TestMain(m *testing.M) { testbed.Main(m) }

// output runs a command that must succeed. A build may take longer than [testbed.Patience].
func output(t *testing.T, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		t.Fatalf("%q: %v\n%s%s", args, err, stdout, &stderr)
	}
	return string(stdout)
}

func need(t *testing.T, program string) {
	t.Helper()
	if _, err := exec.LookPath(program); err != nil {
		t.Skip(program, "is not installed")
	}
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// makeLock keeps parallel tests from building build/generate at once.
var makeLock sync.Mutex

// makeTarget runs a target of the Makefile on the binary under test.
func makeTarget(t *testing.T, args ...string) {
	t.Helper()
	binary := testbed.Binary(t)
	makeLock.Lock()
	defer makeLock.Unlock()
	if !exists(binary + "-mcp") {
		output(t, "env", "CGO_ENABLED=0", "go", "-C", repo, "build", "-trimpath", "-tags", "netgo,osusergo", "-o", binary+"-mcp", "./cmd/lockrun-mcp")
	}
	output(t, append([]string{"make", "-C", repo, "BINARY=" + binary, "MCP_BINARY=" + binary + "-mcp", "--old-file", binary}, args...)...)
}

// installed returns the prefix of a fresh `make install`.
func installed(t *testing.T) string {
	prefix := testbed.TempDir(t)
	makeTarget(t, "install", "PREFIX="+prefix)
	return prefix
}

// doesTheMainJob runs an installed lockrun as a new user would, far from the checkout.
func doesTheMainJob(t *testing.T, binary string) {
	t.Helper()
	home := testbed.TempDir(t)
	secret := testbed.WriteFile(t, home+"/secret", "", 0o644)
	script := testbed.WriteFile(t, home+"/project/script.py", `
import sys
for path, mode in (sys.argv[0], "r"), (sys.argv[0], "a"), (sys.argv[1], "r"):
    try:
        print(open(path, mode) and "allowed")
    except OSError:
        print("refused")
`, 0o644)
	for want, args := range map[string][]string{
		"allowed allowed allowed": {"python3", script, secret},
		"allowed refused refused": {binary, "--", "python3", script, secret},
	} {
		cmd := exec.Command(args[0], args[1:]...)
		cmd.Dir, cmd.Env = home+"/project", []string{"HOME=" + home, "PATH=/usr/bin:/bin"}
		if outcome := testbed.Run(t, cmd); outcome.Code != 0 || strings.Join(strings.Fields(outcome.Stdout), " ") != want {
			t.Errorf("want %q: %v", want, outcome)
		}
	}
}

func TestMakeInstallAndUninstall(t *testing.T) {
	t.Parallel()
	where := []string{"DESTDIR=" + testbed.TempDir(t) + "/a stage", "PREFIX=/opt/x"}
	prefix := strings.TrimPrefix(where[0], "DESTDIR=") + "/opt/x"
	makeTarget(t, append(where, "install")...)
	doesTheMainJob(t, prefix+"/bin/lockrun")
	newUser(t).getsMCP(prefix + "/bin/lockrun-mcp")
	for _, name := range []string{"man/man1/lockrun.1", "man/man1/lockrun-mcp.1", "lockrun/profiles/readonly.toml", "lockrun/apparmor/lockrun"} {
		if !exists(prefix + "/share/" + name) {
			t.Error(name, "was not installed")
		}
	}
	makeTarget(t, append(where, "uninstall")...)
	testbed.Must(t, filepath.WalkDir(prefix, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			t.Error(path, "is left")
		}
		return err
	}))
}

func TestGoInstall(t *testing.T) {
	t.Parallel()
	bin := testbed.TempDir(t)
	output(t, "env", "GOBIN="+bin, "go", "-C", repo, "install", "-buildvcs=auto", "./cmd/lockrun")
	doesTheMainJob(t, bin+"/lockrun")

	commit := "unknown"
	if exists(repo + "/.git/HEAD") {
		commit = strings.TrimSpace(output(t, "git", "rev-parse", "HEAD"))
	}
	want := `^lockrun version \d.*\ncommit: ` + commit + `(-dirty)?\nspec: 1\..*\ngo: .*\nlibseccomp: 2\..*\n$`
	if version := output(t, bin+"/lockrun", "--version"); !regexp.MustCompile(want).MatchString(version) {
		t.Errorf("want %q, got %q", want, version)
	}
}
