package images

import (
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/test/testbed"
)

// Before Linux 6.6 a run's private layer is in TMPDIR, and may hold files of subordinate ids.
func TestPrivateLayerOnDiskIsRemoved(t *testing.T) {
	forEachCaller(t, func(u *user, hasIDs bool) {
		u.run("image", "import", testbed.BusyboxTar(u.t), "box")
		u.env = append(u.env, "TMPDIR="+u.dir)
		left := func() []string {
			dirs, _ := filepath.Glob(u.dir + "/lockrun-private-*")
			return dirs
		}
		command := slices.Concat(u.wrapper, []string{"setarch", "--uname-2.6", u.binary, "--image=box", "-C", "/"})
		if hasIDs {
			command = append(command, "-u", "1000")
		}
		const fill = `mkdir -p ~/a/b /tmp/a/b; touch ~/a/b/file /tmp/a/b/file; chmod 0 ~/a /tmp/a; echo ready`
		if o := testbed.Run(u.t, u.program(append(command, "--", "sh", "-ec", fill)...)); o.Code != 0 || len(left()) > 0 {
			u.t.Fatalf("left %q\n%v", left(), o)
		}

		process := testbed.Start(u.t, u.program(append(command, "--", "sh", "-ec", fill+"; sleep 600")...))
		if process.Await("ready"); len(left()) == 0 {
			u.t.Skip("TMPDIR cannot hold a layer")
		}
		process.Signal(unix.SIGKILL)
		testbed.WaitFor(u.t, "the private directory to go", func() bool { return len(left()) == 0 })
	})
}
