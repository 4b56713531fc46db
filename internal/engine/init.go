package engine

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/nsexec"
	"github.com/lockrun/lockrun/internal/sys/proctree"
)

// Init is a container's first process when the command is not: it reaps orphans, passes signals on,
// and exits when the command ends, the deadline passes or lockrun is gone. Everything else dies with
// it: by the kernel's hand in a pid namespace, and by its own on the host.
type Init struct {
	process *Process
	// command is the command's id as the init knows it. It leads a process group.
	command int
}

// BecomeInit forks the process. It stays behind as the init, and the child is to run the command.
// With a timeout above zero the init keeps the deadline itself, even while lockrun is stopped.
func (p *Process) BecomeInit(timeout time.Duration) (*Init, *Process, error) {
	command, pid, id, err := p.forkCommand()
	if err != nil {
		return nil, nil, err
	}
	if descendants := p.planSupervision(pid, timeout, capabilities{}, p.onHost); p.onHost {
		p.plan.KillDescendants(descendants)
	}
	p.plan.Call(unix.SYS_EXIT_GROUP, 0)
	if err := p.plan.Send(); err != nil {
		command.Release()
		return nil, nil, err
	}
	return &Init{process: p, command: id}, command, nil
}

// forkCommand returns a child that leads the foreground process group, and its id as a cell and a number.
func (p *Process) forkCommand() (command *Process, pid nsexec.Slot, id int, err error) {
	plan := p.plan
	plan.Doing("start the command's process")
	if command, pid, err = p.forkChild(p.files); err != nil {
		return nil, 0, 0, err
	}
	command.root, command.inUserNamespace, command.events = p.root, p.inUserNamespace, p.events
	plan.Call(unix.SYS_SETPGID, pid, pid)
	if p.terminal != 0 {
		plan.Call(unix.SYS_IOCTL, p.terminal, unix.TIOCSPGRP, nsexec.Address(pid))
	}
	plan.FetchValue(pid, &id)
	if err = p.Sync(); err != nil {
		command.Release()
		return nil, 0, 0, err
	}
	return command, pid, id, nil
}

// planSupervision gives up all but the kept capabilities, and supervises the command. For a process
// that sweeps, it returns what [nsexec.Plan.KillDescendants] takes.
func (p *Process) planSupervision(command nsexec.Slot, timeout time.Duration, kept capabilities, sweeps bool) (descendants nsexec.Slot) {
	plan := p.plan
	p.closeOtherFiles()
	plan.Call(unix.SYS_CLOSE_RANGE, 0, len(p.files)-1, 0)
	kept.set(plan)

	plan.Doing("supervise the command")
	plan.Call(unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0)
	if sweeps {
		descendants = plan.Open("/proc/thread-self/children", unix.O_RDONLY).Keep()
	}
	childSignal := nsexec.Value(plan, uint64(1)<<(unix.SIGCHLD-1))
	plan.BlockSignals()
	children := plan.Call(unix.SYS_SIGNALFD4, -1, childSignal, 8, unix.SFD_NONBLOCK).Keep()
	timer := plan.Call(unix.SYS_TIMERFD_CREATE, unix.CLOCK_MONOTONIC, 0).Keep()
	plan.Call(unix.SYS_TIMERFD_SETTIME, timer, 0, nsexec.Value(plan, unix.ItimerSpec{Value: unix.NsecToTimespec(int64(timeout))}), 0)
	// The command must not start unless these have worked.
	if err := p.Sync(); err != nil {
		plan.Fail(err)
	}
	plan.Supervise(command, children, timer)
	return descendants
}

// Pid returns the init's id on the host.
func (i *Init) Pid() int { return i.process.Pid }

// NextEvent waits until the command stops or ends, or the deadline passes.
func (i *Init) NextEvent() (nsexec.Event, error) { return i.process.executor.NextEvent() }

// Signal sends a signal to the command.
func (i *Init) Signal(signal unix.Signal) { i.process.executor.Signal(i.command, signal) }

// SignalGroup sends a signal to the command's process group, as a terminal would.
func (i *Init) SignalGroup(signal unix.Signal) { i.process.executor.Signal(-i.command, signal) }

// SignalAll sends a signal to every process but the init.
func (i *Init) SignalAll(signal unix.Signal) {
	if !i.process.onHost {
		i.process.executor.Signal(-1, signal)
		return
	}
	for _, pid := range proctree.Beneath(i.Pid()).Pids {
		_ = unix.Kill(pid, signal) // it may have just ended
	}
}

// Kill ends every process. It must not be called after [Init.Wait].
func (i *Init) Kill() {
	if i.process.onHost {
		i.process.executor.Disconnect()
	} else {
		_ = unix.Kill(i.process.Pid, unix.SIGKILL)
	}
}

// Wait returns, with what they used, once every process is gone.
func (i *Init) Wait() (usage unix.Rusage) {
	if status := nsexec.Reap(i.process.Pid, &usage); i.process.onHost && status != 0 {
		i.process.sweepOrphans()
	}
	i.process.Pid = 0
	i.process.Release()
	return usage
}
