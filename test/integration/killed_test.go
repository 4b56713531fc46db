package integration

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/lockrun/lockrun/test/testbed"
)

func TestKilledRunLeavesNothing(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"namespaces", "landlock"} {
		t.Run(mode, func(t *testing.T) {
			c := newCaller(t)
			scratch := c.mkdir(c.top + "/tmp")
			c.setenv("TMPDIR", scratch)
			args := shell("setsid sleep 600 & sleep 600 & true", "--isolation", mode, "-m", "256M", "-w", ".")
			c.run(args...).exits(0)
			began := time.Now()
			c.run(args...).exits(0)
			killer := testbed.NewKiller(t, time.Since(began))
			for kills := testbed.Kills(32); killer.Landed < kills; {
				cmd := c.lockrun(args...)
				outcome{testbed.Outcome{Stderr: killer.Kill(cmd)()}, t}.saysNothing()
				testbed.WaitFor(t, "the cgroup and the private space to go", func() bool {
					left, _ := os.ReadDir(scratch)
					return len(left)+len(cgroupsBeneath(cgroupRoot, fmt.Sprintf("lockrun-%d-", cmd.Process.Pid))) == 0
				})
			}
		})
	}
}
