// Package formats tests that lockrun opens what earlier releases stored. README.md describes the fixtures.
package formats

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/test/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

// forEachRelease runs a test on each directory of fixtures.
func forEachRelease(t *testing.T, test func(t *testing.T, fixtures string)) {
	t.Parallel()
	releases, _ := filepath.Glob("testdata/*")
	if len(releases) == 0 {
		t.Fatal("there are no fixtures in testdata")
	}
	for _, dir := range releases {
		t.Run(filepath.Base(dir), func(t *testing.T) { test(t, dir) })
	}
}

// host is a view of this machine in which /mnt holds a release's data. Only the test's own goroutine has that view.
type host struct{ *testing.T }

func newHost(t *testing.T, fixtures string) host {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Skip("needs root, to put root's stored data at its own path")
	}
	dir := testbed.TempDir(t)
	h := host{t}
	h.succeeds(exec.Command("tar", "-C", dir, "--xattrs", "--xattrs-include=*", "--numeric-owner", "-xpf", fixtures+"/data.tar.gz"))
	busybox, err := exec.LookPath("busybox")
	testbed.Must(t, err)
	testbed.WriteFile(t, dir+"/bin/busybox", testbed.ReadFile(t, busybox), 0o755)
	for _, applet := range []string{"sh", "cat", "stat"} {
		testbed.Must(t, os.Symlink("busybox", dir+"/bin/"+applet))
	}
	testbed.Must(t, os.Mkdir(dir+"/home", 0o755))
	// The binary may itself be beneath /mnt.
	binary, inside := testbed.Binary(t), testbed.WriteFile(t, dir+"/release/lockrun", "", 0o755)

	runtime.LockOSThread() // the thread ends with the test, and its namespaces with it
	testbed.Must(t, unix.Unshare(unix.CLONE_NEWNS|unix.CLONE_NEWNET))
	testbed.Must(t, unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
	testbed.Must(t, unix.Mount(binary, inside, "", unix.MS_BIND, ""))
	testbed.Must(t, unix.Mount("tmpfs", "/run", "tmpfs", 0, "")) // hides the machine's own containers
	testbed.Must(t, unix.Mount(dir, "/mnt", "", unix.MS_BIND|unix.MS_REC, ""))
	t.Cleanup(func() {
		for box := range strings.FieldsSeq(h.lockrun("box", "ls", "-q")) {
			h.lockrun("box", "rm", "-f", box)
		}
		testbed.Must(t, unix.Unmount("/mnt", unix.MNT_DETACH))
		testbed.Must(t, unix.Unmount(inside, unix.MNT_DETACH))
	})
	return h
}

func (h host) command(args ...string) *exec.Cmd {
	cmd := exec.Command("/mnt/release/lockrun", args...)
	cmd.Dir, cmd.Env = "/mnt/home", []string{"PATH=/usr/bin:/bin", "HOME=/mnt/home", "LOCKRUN_HOME=/mnt/lockrun"}
	return cmd
}

func (h host) succeeds(cmd *exec.Cmd) (stdout string) {
	h.Helper()
	outcome := testbed.Run(h, cmd)
	if outcome.Code != 0 {
		h.Fatal(outcome)
	}
	return outcome.Stdout
}

// lockrun runs a command that must succeed, and returns its stdout.
func (h host) lockrun(args ...string) string {
	h.Helper()
	return h.succeeds(h.command(args...))
}

func (h host) prints(want string, args ...string) {
	h.Helper()
	if got := h.lockrun(args...); got != want {
		h.Errorf("lockrun %q printed\n%s\nwant\n%s", args, got, want)
	}
}

func (h host) exits(status int, inStderr string, args ...string) {
	h.Helper()
	if outcome := testbed.Run(h, h.command(args...)); outcome.Code != status || !strings.Contains(outcome.Stderr, inStderr) {
		h.Errorf("want status %d and %q in stderr\n%v", status, inStderr, outcome)
	}
}

// decode runs a command that prints JSON.
func decode[T any](h host, args ...string) (value T) {
	h.Helper()
	testbed.Must(h, json.Unmarshal([]byte(h.lockrun(args...)), &value))
	return value
}

var modificationTime = regexp.MustCompile(`\{\d+ \d+\}`)

// mustHaveEdit compares a tree with the one that the edit gave without lockrun. With attributes, it also compares
// owners and extended attributes. The edit set only regular files' times, so the others are ignored.
func (h host) mustHaveEdit(dir string, attributes bool) {
	h.Helper()
	read := func(dir string) testbed.Tree {
		tree := testbed.ReadTree(h, dir, attributes)
		for name, entry := range tree {
			if !strings.HasPrefix(entry, "100") {
				tree[name] = modificationTime.ReplaceAllString(entry, "")
			}
		}
		return tree
	}
	read(dir).MustEqual(h, dir, read("/mnt/want"))
	var sparse unix.Stat_t
	if testbed.Must(h, unix.Stat(dir+"/sparse", &sparse)); attributes && sparse.Blocks*512 > sparse.Size/2 {
		h.Errorf("%s/sparse has lost its hole", dir)
	}
}

// listOfEdit returns the lines in which lockrun lists the edit, for a project at dir.
func listOfEdit(dir string) string {
	return strings.ReplaceAll(`A @/a b
A @/added
A @/added-link
M @/chmodded
A @/dir-to-file
D @/dir-to-file/old
M @/edited
A @/empty-dir
A @/fifo
D @/file-to-dir
A @/file-to-dir/new
A "@/latin\xe9"
A @/moved
A "@/new\nline"
D @/removed
D @/removed-dir/inner/file
D @/renamed
A @/replaced-dir/new
D @/replaced-dir/old
A @/sparse
M @/symlink
M @/with-acl
`, "@/", dir)
}
