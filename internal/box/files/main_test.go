package files

import (
	"errors"
	"math"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/landlock"
	"github.com/lockrun/lockrun/internal/nsexec"
	"github.com/lockrun/lockrun/test/testbed"
)

var must = testbed.Must

// fixture is an FS whose working directory is box. host is a directory beside that.
type fixture struct {
	*FS
	t         testing.TB
	box, host string
}

// newFixture spawns an executor, which confine, if given, then binds.
func newFixture(t testing.TB, confine ...func(f *fixture, p *nsexec.Plan)) *fixture {
	t.Helper()
	top := testbed.TempDir(t)
	f := &fixture{t: t, box: top + "/box", host: top + "/host"}
	must(t, errors.Join(os.Mkdir(f.box, 0o755), os.Mkdir(f.host, 0o755)))
	executor, pid, err := nsexec.Spawn(nil)
	must(t, err)
	t.Cleanup(func() {
		executor.Close()
		nsexec.Reap(pid, nil)
	})
	plan := executor.Plan()
	plan.Call(unix.SYS_CHDIR, f.box)
	for _, step := range confine {
		step(f, plan)
	}
	must(t, plan.Run())
	f.FS = New(executor, math.MaxInt64)
	return f
}

// onlyBoxWritable is what --isolation landlock does: the host's files are in reach, but for Landlock.
func onlyBoxWritable(f *fixture, p *nsexec.Plan) {
	if landlock.KernelABI() < landlock.ABIRefer {
		f.t.Skip("needs Landlock")
	}
	rules := landlock.Ruleset{HandledFS: landlock.AllAccess(landlock.KernelABI()), Paths: []landlock.PathRule{{Path: f.box, Access: landlock.Write}}}
	p.Call(unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1)
	root := p.Open("/", unix.O_PATH).Result()
	p.Call(unix.SYS_FCNTL, root, unix.F_DUPFD, 0) // the ruleset expects stdio
	p.Call(unix.SYS_FCNTL, root, unix.F_DUPFD, 0)
	rules.Enforce(p, root)
}

func asNobody(f *fixture, p *nsexec.Plan) {
	if os.Geteuid() == 0 {
		must(f.t, os.Chown(f.box, 65534, 65534))
		p.Call(unix.SYS_SETRESGID, 65534, 65534, 65534)
		p.Call(unix.SYS_SETRESUID, 65534, 65534, 65534)
	}
}

func (f *fixture) write(path, content string) error { return f.Write(path, strings.NewReader(content)) }

func (f *fixture) wantFile(path, want string) {
	f.t.Helper()
	if got := testbed.ReadFile(f.t, path); got != want {
		f.t.Errorf("%s holds %.100q, want %.100q", path, got, want)
	}
}

func (f *fixture) wantNames(dir, want string) {
	f.t.Helper()
	entries, err := os.ReadDir(dir)
	must(f.t, err)
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	if got := strings.Join(names, " "); got != want {
		f.t.Errorf("%s holds %q, want %q", dir, got, want)
	}
}

func (f *fixture) wantMode(path string, want uint32) {
	f.t.Helper()
	var stat unix.Stat_t
	if err := unix.Lstat(path, &stat); err != nil || stat.Mode&0o7777 != want {
		f.t.Errorf("%s has mode %o, want %o: %v", path, stat.Mode&0o7777, want, err)
	}
}

func (f *fixture) wantError(err error, message string) {
	f.t.Helper()
	if err == nil || !strings.Contains(err.Error(), message) {
		f.t.Errorf("got the error %v, want %q", err, message)
	}
}
