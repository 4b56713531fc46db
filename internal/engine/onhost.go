package engine

import (
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sys/proctree"
)

// StartOnHost starts a process in a session and cgroups of its own, but in no namespace. The process
// will become an [Init], which adopts every orphan. terminal is the index in files of its controlling terminal,
// or -1. ownsSession reports whether a session was started by one of its descendants.
func StartOnHost(files []int, terminal int, cgroup Cgroup, ownsSession func(session int) bool) (*Process, error) {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil { // for killOrphans
		return nil, fmt.Errorf("become a subreaper: %w", err)
	}
	launcher, err := spawnLauncher(files, nil)
	if err != nil {
		return nil, err
	}
	defer launcher.dismiss()
	makeNonDumpable(launcher.plan)
	process, err := launcher.fork(0, cgroup.Dirs[""])
	if err != nil {
		return nil, err
	}
	if _, err := process.joinCgroups(cgroup); err != nil {
		process.Abort()
		return nil, err
	}
	plan := process.plan
	startSession(plan)
	plan.Call(unix.SYS_PRCTL, unix.PR_SET_CHILD_SUBREAPER, 1)
	if terminal >= 0 {
		process.controlTerminal(terminal)
	}
	// The init needs this file to find the processes to kill, so check for it before anything runs.
	plan.Doing("open /proc/thread-self/children (it needs CONFIG_PROC_CHILDREN)")
	plan.Close(plan.Open("/proc/thread-self/children", unix.O_RDONLY).Result())
	process.root, process.onHost, process.ownsSession = plan.Open("/", unix.O_PATH).Keep(), true, ownsSession
	return process, nil
}

// killOrphans kills the descendants of an init that was itself killed, for example by the OOM killer. They are now
// lockrun's children. So are lockrun's helpers, the children that it inherited through execve, and their
// orphans. Those are spared, because they are not in one of the sandbox's sessions.
func (p *Process) killOrphans() {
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
