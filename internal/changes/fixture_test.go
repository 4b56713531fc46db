package changes

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lockrun/lockrun/internal/sys/asowner"
)

func TestMain(m *testing.M) {
	if len(os.Args) == 4 && os.Args[1] == asowner.Flag {
		if asowner.Serve(os.Args[2], os.Args[3]) != nil {
			os.Exit(1)
		}
		return
	}
	m.Run()
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fixture is a host directory, and a real overlay or a copy of it.
type fixture struct {
	t         testing.TB
	top, host string
	tree      Tree
}

// inBothForms runs a test on an overlay and on a copy.
func inBothForms(t *testing.T, setup string, test func(*fixture)) {
	t.Run("overlay", func(t *testing.T) { test(newOverlay(t, setup)) })
	t.Run("copy", func(t *testing.T) { test(newCopy(t, setup)) })
}

func newHost(t testing.TB, setup string) *fixture {
	top, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	f := &fixture{t: t, top: top}
	t.Cleanup(func() { f.run(f.top, "chmod -R u+rwx .; rm -rf ./*") })
	t.Setenv("LOCKRUN_HOME", f.top+"/home")
	f.host = f.top + "/host"
	must(t, os.Mkdir(f.host, 0o755))
	f.onHost(setup)
	f.tree = Tree{Lowers: []string{f.host}, Upper: f.top + "/upper", Dir: "/shared", Since: Now()}
	return f
}

func newOverlay(t testing.TB, setup string) *fixture {
	f := newHost(t, setup)
	f.run(f.top, "mkdir upper work merged")
	if output, err := exec.Command("unshare", "--map-root-user", "--mount", "mount", "-t", "tmpfs", "none", f.top).CombinedOutput(); err != nil {
		t.Skipf("cannot mount: %v: %s", err, output)
	}
	return f
}

func newCopy(t testing.TB, setup string) *fixture {
	f := newHost(t, setup)
	f.tree.Manifest = f.top + "/manifest"
	must(t, Copy(f.host, f.tree.Upper, f.tree.Manifest))
	return f
}

func (f *fixture) run(dir, script string, wrapper ...string) string {
	f.t.Helper()
	args := append(wrapper, "bash", "-ec", "umask 022; "+script)
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "LC_ALL=C", "HOME="+f.top)
	output, err := cmd.CombinedOutput()
	if err != nil {
		f.t.Fatalf("%.300s: %v\n%.2000s", script, err, output)
	}
	return string(output)
}

func (f *fixture) onHost(script string) string {
	f.t.Helper()
	return f.run(f.host, script)
}

func (f *fixture) inside(script string) string {
	f.t.Helper()
	if f.tree.Manifest != "" {
		return f.run(f.tree.Upper, script)
	}
	mount := fmt.Sprintf("mount -t overlay -o userxattr,lowerdir=%s,upperdir=upper,workdir=work,volatile none merged; cd merged; ", strings.Join(f.tree.Lowers, ":"))
	return f.run(f.top, "rm -rf work/work; "+mount+script, "unshare", "--map-root-user", "--mount")
}

// survey prints all that matters of a tree.
const survey = `find . -mindepth 1 \( -type f -printf '%p %m %s ' -exec sh -c 'cksum < "$0"' {} \; \) -o -printf '%p %y %m %l\n' | sort`

func summary(list []Change) string {
	var lines []string
	for _, change := range list {
		lines = append(lines, change.String())
	}
	return strings.Join(lines, ", ")
}

func (f *fixture) wantList(want string) {
	f.t.Helper()
	list, err := List(f.tree)
	must(f.t, err)
	f.same("the list", summary(list), want)
}

func (f *fixture) same(what, got, want string) {
	f.t.Helper()
	if got != want {
		f.t.Errorf("%s is\n%.3000s\nwant\n%.3000s", what, got, want)
	}
}

func (f *fixture) apply() {
	f.t.Helper()
	_, err := Apply([]Tree{f.tree})
	must(f.t, err)
	f.same("the store", f.run(f.top, "test ! -d home || ls home/data/changes"), "")
}
