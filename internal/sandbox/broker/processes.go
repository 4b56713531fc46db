package broker

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sys/proctree"
)

// judge lets a call on a process or thread go on if that is the sandbox's. One that is not is
// refused, and one that is gone is said to be, since its id could be another's by the time the call runs.
func (b *Broker) judge(pid int) (int, error) {
	switch exists, inside := proctree.Descends(pid, b.InitPid); {
	case inside:
		return 0, errContinue
	case exists:
		return 0, unix.EPERM
	}
	return 0, unix.ESRCH
}

// judgeGroup needs one member only: the sandbox is in sessions of its own, so no group has both kinds.
func (b *Broker) judgeGroup(group int) (int, error) {
	if exists, _ := proctree.Descends(group, b.InitPid); exists {
		return b.judge(group)
	}
	if slices.ContainsFunc(proctree.Beneath(b.InitPid).Pids, func(pid int) bool {
		found, _ := unix.Getpgid(pid)
		return found == group
	}) {
		return 0, errContinue
	}
	return 0, unix.ESRCH
}

func onProcess(b *Broker, c *call) (int, error) { return b.judge(c.int(0)) }

// signalling reads its target as kill(2) does.
func signalling(index int) handler {
	return func(b *Broker, c *call) (int, error) {
		switch target := c.int(index); {
		case target == 0: // its own group, which is never the init's
			return 0, errContinue
		case target == -1:
			return 0, unix.EPERM
		case target < 0:
			return b.judgeGroup(-target)
		default:
			return b.judge(target)
		}
	}
}

// prioritising allows the kind of target that is one process, and not a whole user or group.
func prioritising(oneProcess int) handler {
	return func(b *Broker, c *call) (int, error) {
		switch {
		case c.int(0) != oneProcess:
			return 0, unix.EPERM
		case c.int(1) == 0:
			return 0, errContinue
		}
		return b.judge(c.int(1))
	}
}

// joiningGroup keeps the init's group to the init, or a signal to "my group" could reach it.
func joiningGroup(b *Broker, c *call) (int, error) {
	if c.int(1) == b.InitPid {
		return 0, unix.EPERM
	}
	return 0, errContinue
}

// tracing lets a process attach to any other in the sandbox. The kernel still refuses a box's supervisors and
// executors, which are not dumpable. PTRACE_O_TRACEEXIT is only for the tracer's descendants: an ancestor
// that is stopped at its exit would never hand the tracer over to the init, to be killed.
func tracing(b *Broker, c *call) (int, error) {
	if c.int(0) == unix.PTRACE_ATTACH || c.int(3)&unix.PTRACE_O_TRACEEXIT == 0 {
		return b.judge(c.int(1))
	}
	exists, descends := proctree.Descends(c.int(1), proctree.Leader(int(c.tid)))
	switch {
	case descends:
		return 0, errContinue
	case !exists:
		return 0, unix.ESRCH
	}
	b.note(Obstacle{Kind: TraceExit})
	return 0, unix.EPERM
}
