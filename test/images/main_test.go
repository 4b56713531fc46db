// Package images tests `lockrun image` against a real registry, and against skopeo and umoci.
package images

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

var isRoot = os.Geteuid() == 0

// TestMain gives root a network namespace with only a loopback, so that no request can leave the tests.
func TestMain(m *testing.M) {
	const marker = "LOCKRUN_TEST_UNSHARED"
	if !isRoot || os.Getenv(marker) != "" {
		testbed.Main(m)
		return
	}
	runtime.LockOSThread() // Pdeathsig follows the thread
	self, _ := os.Executable()
	cmd := exec.Command("sh", slices.Concat([]string{"-ec", `busybox ip link set lo up; exec "$@"`, "sh", self}, os.Args[1:])...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), marker+"=1"), os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS | syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL}
	if err := cmd.Run(); err != nil {
		fmt.Fprintln(os.Stderr, "tests in new namespaces:", err)
		os.Exit(1)
	}
}

func needRoot(t *testing.T) {
	t.Helper()
	if !isRoot {
		t.Skip("needs root")
	}
}

// user is someone with a HOME, a working directory and an empty store.
type user struct {
	t         *testing.T
	dir, data string
	env       []string
	binary    string
	// wrapper is a command that runs lockrun, given as its last arguments.
	wrapper []string
}

// newUser also marks the test as parallel.
func newUser(t *testing.T) *user {
	t.Helper()
	t.Parallel()
	return anotherUser(t)
}

func anotherUser(t *testing.T) *user {
	t.Helper()
	dir := testbed.TempDir(t)
	u := &user{t: t, dir: dir, data: dir + "/lockrun", binary: testbed.Binary(t)}
	u.env = []string{
		"PATH=" + dir + "/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME=" + dir, "LOCKRUN_HOME=" + u.data, "LOCKRUN=" + u.binary,
		"_CONTAINERS_ROOTLESS_UID=1", "XDG_RUNTIME_DIR=" + dir, // so that skopeo keeps its cache and logins there too
	}
	t.Cleanup(func() { // only lockrun can remove files of subordinate ids
		if !isRoot {
			u.run("image", "prune", "--all")
		}
	})
	return u
}

// becomeNobody makes lockrun run as nobody, who has these lines in /etc/subuid and /etc/subgid.
func (u *user) becomeNobody(ranges string) {
	u.t.Helper()
	needRoot(u.t)
	u.binary = testbed.WriteFile(u.t, u.dir+"/bin/lockrun", testbed.ReadFile(u.t, u.binary), 0o755)
	testbed.Must(u.t, os.Chown(u.dir, 65534, 65534))
	file := testbed.WriteFile(u.t, u.dir+"/ranges", ranges, 0o644)
	u.afterMounting("mount --bind " + file + " /etc/subuid; mount --bind " + file + " /etc/subgid")
	u.wrapper = append(u.wrapper, "setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")
}

func (u *user) afterMounting(script string) {
	u.wrapper = []string{"unshare", "--mount", "sh", "-ec", script + `; exec "$@"`, "sh"}
}

// forEachCaller runs a test as the caller, and for root as nobody too. hasIDs says whether files can have any owner.
func forEachCaller(t *testing.T, test func(u *user, hasIDs bool)) {
	t.Parallel()
	t.Run("caller", func(t *testing.T) { test(newUser(t), isRoot) })
	for name, ranges := range map[string]string{"subordinate-ids": "nobody:300000:65536\n", "one-id": ""} {
		t.Run(name, func(t *testing.T) {
			u := newUser(t)
			u.becomeNobody(ranges)
			test(u, ranges != "")
		})
	}
}

func (u *user) program(args ...string) *exec.Cmd {
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir, cmd.Env = u.dir, u.env
	return cmd
}

func (u *user) lockrun(args ...string) *exec.Cmd {
	return u.program(slices.Concat(u.wrapper, []string{u.binary}, args)...)
}

func (u *user) run(args ...string) testbed.Outcome {
	u.t.Helper()
	return testbed.Run(u.t, u.lockrun(args...))
}

func (u *user) succeeded(o testbed.Outcome) string {
	u.t.Helper()
	if o.Code != 0 {
		u.t.Fatal(o)
	}
	return o.Stdout
}

// image runs a `lockrun image` subcommand that must succeed, and returns its stdout.
func (u *user) image(args ...string) string {
	u.t.Helper()
	return u.succeeded(u.run(append([]string{"image"}, args...)...))
}

// shell runs a script that must succeed, on the host.
func (u *user) shell(script string) string {
	u.t.Helper()
	return u.succeeded(testbed.Run(u.t, u.program("bash", "-ec", "set -o pipefail; "+script)))
}

// sees checks what a script prints in an image.
func (u *user) sees(image, script, want string, options ...string) {
	u.t.Helper()
	if o := u.run(slices.Concat([]string{"--image", image}, options, []string{"--", "sh", "-c", script})...); o.Code != 0 || o.Stdout != want {
		u.t.Errorf("want stdout %q\n%v", want, o)
	}
}

// refused checks that a `lockrun image` subcommand fails with a single line that contains all these words.
func (u *user) refused(verb string, words ...string) {
	u.t.Helper()
	o := u.run(append([]string{"image"}, strings.Fields(verb)...)...)
	if o.Code != 125 || strings.Count(o.Stderr, "\n") != 1 || slices.ContainsFunc(words, func(w string) bool { return !strings.Contains(o.Stderr, w) }) {
		u.t.Errorf("want status 125 and one line with %q\n%v", words, o)
	}
}

type summary struct {
	Name, ID, Digest, Platform string
	Layers                     int
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	testbed.Must(t, json.Unmarshal([]byte(text), &value))
	return value
}

func (u *user) list() []summary {
	u.t.Helper()
	return decode[[]summary](u.t, u.image("ls", "--json"))
}

func (u *user) store() string { return u.data + "/data/images" }

// stored returns the entries of one of the store's directories.
func (u *user) stored(dir string) []string {
	paths, _ := filepath.Glob(u.store() + "/" + dir + "/*")
	return paths
}

func (u *user) wantEmpty(dirs ...string) {
	u.t.Helper()
	if dirs == nil {
		dirs = []string{"names", "records", "layers", "blobs", "holds", "tmp"}
	}
	for _, dir := range dirs {
		if left := u.stored(dir); len(left) > 0 {
			u.t.Errorf("left in the store: %s", left)
		}
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %#v, want %#v", what, got, want)
	}
}

func busybox(t *testing.T) []byte { return []byte(testbed.ReadFile(t, testbed.BusyboxTar(t))) }

// saved returns an archive of busybox and one more layer of these entries.
func saved(t *testing.T, entries ...string) string {
	return testbed.SavedImage(t, "{}", busybox(t), testbed.Layer(t, entries...))
}
