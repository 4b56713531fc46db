package broker

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sys/proctree"
)

// allowIfInSandbox continues a call whose target is a process or thread of the sandbox. If the target is gone,
// the broker itself answers ESRCH, since the id could be reused before the kernel runs the call.
func (b *Broker) allowIfInSandbox(pid int) (int, error) {
	switch exists, inside := proctree.Descends(pid, b.InitPid); {
	case inside:
		return 0, errContinue
	case exists:
		return 0, unix.EPERM
	}
	return 0, unix.ESRCH
}

// allowIfGroupInSandbox needs to find only one member. The sandbox has sessions of its own, so no process group
// has members both inside and outside.
func (b *Broker) allowIfGroupInSandbox(group int) (int, error) {
	if exists, _ := proctree.Descends(group, b.InitPid); exists {
		return b.allowIfInSandbox(group)
	}
	if slices.ContainsFunc(proctree.Beneath(b.InitPid).Pids, func(pid int) bool {
		found, _ := unix.Getpgid(pid)
		return found == group
	}) {
		return 0, errContinue
	}
	return 0, unix.ESRCH
}

func handleProcessCall(b *Broker, c *call) (int, error) { return b.allowIfInSandbox(c.int(0)) }

// handleSignal interprets the target in an argument as kill(2) does.
func handleSignal(index int) handler {
	return func(b *Broker, c *call) (int, error) {
		switch target := c.int(index); {
		case target == 0: // its own group, which is never the init's
			return 0, errContinue
		case target == -1:
			return 0, unix.EPERM
		case target < 0:
			return b.allowIfGroupInSandbox(-target)
		default:
			return b.allowIfInSandbox(target)
		}
	}
}

// handlePriority allows only a single process as the target, and not a whole user or process group.
func handlePriority(oneProcess int) handler {
	return func(b *Broker, c *call) (int, error) {
		switch {
		case c.int(0) != oneProcess:
			return 0, unix.EPERM
		case c.int(1) == 0:
			return 0, errContinue
		}
		return b.allowIfInSandbox(c.int(1))
	}
}

// handleSetpgid keeps processes out of the init's group, where a signal to their own group would reach the init.
func handleSetpgid(b *Broker, c *call) (int, error) {
	if c.int(1) == b.InitPid {
		return 0, unix.EPERM
	}
	return 0, errContinue
}

// handlePtrace lets a process attach to any other in the sandbox. The kernel still refuses a box's supervisors and
// executors, which are not dumpable. PTRACE_O_TRACEEXIT is allowed only on the tracer's descendants. An ancestor
// that is stopped at its exit would never reparent the tracer to the init, which has to kill it.
func handlePtrace(b *Broker, c *call) (int, error) {
	if c.int(0) == unix.PTRACE_ATTACH || c.int(3)&unix.PTRACE_O_TRACEEXIT == 0 {
		return b.allowIfInSandbox(c.int(1))
	}
	exists, descends := proctree.Descends(c.int(1), proctree.Leader(int(c.tid)))
	switch {
	case descends:
		return 0, errContinue
	case !exists:
		return 0, unix.ESRCH
	}
	b.recordObstacle(Obstacle{Kind: TraceExit})
	return 0, unix.EPERM
}
