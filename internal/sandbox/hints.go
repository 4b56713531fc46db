package sandbox

import (
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/nsexec"
	"github.com/lockrun/lockrun/internal/sandbox/view"
	"github.com/lockrun/lockrun/internal/sys/bytesize"
)

// hint says which option to change when a failure was likely the sandbox's doing, or returns "".
func (s *sandbox) hint(ended ending) string {
	p := s.policy
	switch {
	case ended.timedOut:
		return fmt.Sprintf("timed out after %v; allow more with -t (--timeout)", p.Timeout)
	case ended.outOfCPUTime:
		return fmt.Sprintf("used up %v of CPU time; allow more with --cpu-time", p.CPUTime)
	case ended.outOfMemory && p.Memory > 0 && !ended.byOuterLimit:
		hint := fmt.Sprintf("out of memory under a limit of %s; allow more with -m (--memory)", bytesize.Format(p.Memory))
		if s.limits.onHost && !s.limits.group.Held.Memory {
			hint += "; with no cgroup and no namespaces, Java cannot see the limit, so give it -Xmx"
		}
		return hint
	case ended.outOfMemory:
		return "out of memory: the host, or a limit on lockrun's caller, had no more"
	case ended.outOfPids && s.limits.pids < p.Pids:
		return fmt.Sprintf("reached the cap of %d processes and threads, which is what a limit on lockrun's caller leaves", s.limits.pids)
	case ended.outOfPids:
		return fmt.Sprintf("reached the cap of %d processes and threads; allow more with --pids", p.Pids)
	case ended.outOfDisk:
		return fmt.Sprintf("filled the %s of private space; allow more with --disk", bytesize.Format(p.Disk))
	case ended.status.Signal() == unix.SIGSYS && p.Seccomp != "":
		return "killed for a system call; allow it in the --seccomp profile"
	case ended.status.Signal() == unix.SIGABRT: // many runtimes end so after an error
		return s.obstacleHint()
	case ended.status.Signaled():
		return ""
	}
	for _, arg := range s.command[min(1, len(s.command)):] {
		// A working directory that holds HOME has had its line already.
		if path := s.unshared(arg); path != "" && (!s.view.CwdHoldsHome || !view.Within(path, s.view.UnsharedCwd)) {
			return outsideHint(path)
		}
	}
	if s.view.UnsharedCwd != "" && !s.view.CwdHoldsHome && ended.status.ExitStatus() >= ExitNotExecutable && ended.status.ExitStatus() <= ExitNotFound {
		return s.unsharedCwdHint()
	}
	return s.obstacleHint()
}

// explainSetup adds the fix to a failure of the engine, where one is known.
func explainSetup(err error) error {
	step, ok := errors.AsType[*nsexec.StepError](err)
	switch {
	case !ok:
		return err
	case strings.HasPrefix(step.Doing, "mount an overlay"):
		return fmt.Errorf("%w (this needs overlayfs; for --cow, --isolation landlock works on a copy instead)", err)
	case step.Errno == unix.EROFS:
		return fmt.Errorf("%w (inside a read-only path, the place to share at must exist)", err)
	}
	return err
}
