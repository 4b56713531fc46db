package engine

import (
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sys/proctree"
)

// StartOnHost starts a process in a session and cgroups of its own, but in no namespace. It is to
// become an [Init], which then adopts every orphan. With a terminal of 0, 1 or 2, that one of files
// is its controlling terminal; -1 is none. ownsSession reports whether one of its descendants started a session.
func StartOnHost(files []int, terminal int, cgroup Cgroup, ownsSession func(session int) bool) (*Process, error) {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil { // for sweepOrphans
		return nil, fmt.Errorf("become a subreaper: %w", err)
	}
	launcher, err := spawnLauncher(files, nil)
	if err != nil {
		return nil, err
	}
	defer launcher.dismiss()
	forbidInspection(launcher.plan)
	process, err := launcher.fork(0, cgroup.Dirs[""])
	if err != nil {
		return nil, err
	}
	if _, err := process.joinCgroups(cgroup); err != nil {
		process.Abort()
		return nil, err
	}
	plan := process.plan
	plan.Doing("start a session")
	plan.Call(unix.SYS_SETSID)
	plan.Call(unix.SYS_PRCTL, unix.PR_SET_CHILD_SUBREAPER, 1)
	if terminal >= 0 {
		process.controlTerminal(terminal)
	}
	// Without this list the init could not find what to kill, so its lack must show before anything runs.
	plan.Doing("open /proc/thread-self/children (it needs CONFIG_PROC_CHILDREN)")
	plan.Close(plan.Open("/proc/thread-self/children", unix.O_RDONLY).Result())
	process.root, process.onHost, process.ownsSession = plan.Open("/", unix.O_PATH).Keep(), true, ownsSession
	return process, nil
}

// sweepOrphans does the init's last job when it was killed, as for memory. Its descendants are now
// lockrun's children. So are lockrun's own helpers, the children that it inherited through execve, and
// their orphans, but none of those is in one of the sandbox's sessions.
func (p *Process) sweepOrphans() {
	own, _ := unix.Getsid(0)
	for found := true; found; time.Sleep(time.Millisecond) {
		found = false
		for _, pid := range proctree.Beneath(os.Getpid()).Pids {
			if session, err := unix.Getsid(pid); err != nil || session == own || session != p.Pid && !p.ownsSession(session) {
				continue
			}
			found = true
			if group, err := unix.Getpgid(pid); err == nil && group > 1 {
				_ = unix.Kill(-group, unix.SIGKILL)
			}
			_, _ = unix.Wait4(pid, nil, unix.WNOHANG|unix.WALL, nil)
		}
	}
}
