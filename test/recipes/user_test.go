package recipes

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

// nobody is the ordinary user that root also runs each test as.
const nobody = 65534

// user is someone at a shell in ~/project, which is a git repository.
type user struct {
	t         *testing.T
	uid       int
	home, dir string
	path      string
	env       []string
	// blocks are the code blocks that the test has yet to run.
	blocks []string
}

// testUsers returns the caller, and if that is root also an ordinary user.
func testUsers() []int {
	if os.Geteuid() == 0 {
		return []int{0, nobody}
	}
	return []int{os.Geteuid()}
}

// forEachUser marks a test as parallel. Its users take turns, since they use the same ports.
func forEachUser(t *testing.T, uids []int, test func(*user)) {
	t.Helper()
	t.Parallel()
	for _, uid := range uids {
		t.Run(fmt.Sprint("uid ", uid), func(t *testing.T) { test(newUser(t, uid)) })
	}
}

func newUser(t *testing.T, uid int) *user {
	t.Helper()
	home := testbed.TempDir(t) + "/home"
	u := &user{t: t, uid: uid, home: home, dir: home + "/project", path: "/usr/bin:/bin"}
	u.env = []string{"HOME=" + home, "LANG=C.UTF-8", "TERM=dumb", "NO_COLOR=1"}
	testbed.Must(t, os.Mkdir(home, 0o755))
	testbed.Must(t, os.Mkdir(u.dir, 0o755))
	u.own(home, u.dir)
	u.write("../.gitconfig", "[user]\nname = A\nemail = a@b.test\n[init]\ndefaultBranch = main\n")
	u.run("git init -q").succeeds()
	return u
}

func (u *user) isCaller() bool { return u.uid == os.Geteuid() }

func (u *user) own(paths ...string) {
	u.t.Helper()
	for _, path := range paths {
		if !u.isCaller() {
			testbed.Must(u.t, os.Chown(path, u.uid, u.uid))
		}
	}
}

// write makes a file of the user's. The name is relative to the working directory.
func (u *user) write(name, content string) {
	u.t.Helper()
	for path := testbed.WriteFile(u.t, filepath.Join(u.dir, name), content, 0o644); path != u.home; path = filepath.Dir(path) {
		u.own(path)
	}
}

func (u *user) read(name string) string {
	u.t.Helper()
	return testbed.ReadFile(u.t, filepath.Join(u.dir, name))
}

func (u *user) wantFile(name, want string) {
	u.t.Helper()
	if got := u.read(name); got != want {
		u.t.Errorf("%s holds %q, want %q", name, got, want)
	}
}

// needProgram puts a program of the caller's on the user's PATH.
func (u *user) needProgram(name string) {
	u.t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		u.t.Skipf("%s is not installed; run scripts/setup test", name)
	}
	if u.run("test -x '"+path+"'").Code != 0 {
		u.t.Skipf("this user cannot run %s", path)
	}
	u.path = filepath.Dir(path) + ":" + u.path
}

// needPackages returns the node_modules of one of scripts/setup's installs, and puts its programs on the PATH as npm install -g does.
func (u *user) needPackages(name string) string {
	u.t.Helper()
	u.needProgram("node")
	prefix := toolsDir + "/" + name
	if _, err := os.Stat(prefix); err != nil {
		u.t.Skipf("build/tools/%s is missing; run scripts/setup test", name)
	}
	u.path = prefix + "/bin:" + u.path
	return prefix + "/lib/node_modules"
}

func (u *user) start(script string) *testbed.Process {
	u.t.Helper()
	// An ordinary caller still has the capabilities with which it set up the namespaces.
	becomeUser := []string{"--inh-caps=-all", "--ambient-caps=-all"}
	if !u.isCaller() {
		becomeUser = append(becomeUser, fmt.Sprint("--reuid=", u.uid), fmt.Sprint("--regid=", u.uid), "--clear-groups")
	}
	cmd := exec.Command("setpriv", append(becomeUser, "bash", "-ec", script)...)
	cmd.Dir, cmd.Env = u.dir, slices.Concat(u.env, []string{"PATH=" + toolsDir + "/lockrun/bin:" + u.path})
	return testbed.Start(u.t, cmd)
}

// run runs a script on the host, up to its first failure.
func (u *user) run(script string) outcome {
	u.t.Helper()
	return outcome{u.start(script).Wait(), u.t}
}

// outcome is how a script ended. Its methods are checks, which can be chained.
type outcome struct {
	testbed.Outcome
	t *testing.T
}

// succeeds checks for status 0 and these words on stdout, and ends the test otherwise.
func (o outcome) succeeds(words ...string) outcome {
	o.t.Helper()
	if o.Code != 0 || slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(o.Stdout, word) }) {
		o.t.Fatalf("want status 0 and %q on stdout\n%v", words, o.Outcome)
	}
	return o
}

func (o outcome) fails(words string) {
	o.t.Helper()
	if o.Code == 0 || !strings.Contains(o.Stdout+o.Stderr, words) {
		o.t.Errorf("want a failure with %q\n%v", words, o.Outcome)
	}
}

func (o outcome) lacks(words string) outcome {
	o.t.Helper()
	if strings.Contains(o.Stdout+o.Stderr, words) {
		o.t.Errorf("want no %q\n%v", words, o.Outcome)
	}
	return o
}

// isQuiet checks that lockrun had nothing to say, apart from the limits that depend on the host.
func (o outcome) isQuiet() outcome {
	o.t.Helper()
	if strings.Count(o.Stderr, "lockrun: ") > strings.Count(o.Stderr, "lockrun: degraded: ") {
		o.t.Errorf("want no line from lockrun\n%v", o.Outcome)
	}
	return o
}
