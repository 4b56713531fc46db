package engine

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/nsexec"
	"github.com/lockrun/lockrun/internal/sys/proctree"
)

// Init is a sandbox's first process, and the parent of the command. It reaps orphans, forwards signals, and
// exits when the command ends, the deadline passes or lockrun is gone. Every other process dies with it. In a
// pid namespace the kernel kills them, and on the host the init does.
type Init struct {
	process *Process
	// command is the command's pid in the init's namespace, which is also its process group.
	command int
}

// BecomeInit forks the process. The parent becomes the init, and the child will run the command.
// With a timeout above zero the init enforces the deadline itself, even while lockrun is stopped.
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

// forkCommand returns a child that leads the foreground process group, and its id as a slot and as a number.
func (p *Process) forkCommand() (command *Process, pid nsexec.Slot, id int, err error) {
	plan := p.plan
	plan.Doing("start the command's process")
	if command, pid, err = p.forkChild(p.files); err != nil {
		return nil, 0, 0, err
	}
	command.root, command.inUserNamespace, command.droppedBounding, command.events = p.root, p.inUserNamespace, p.droppedBounding, p.events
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

// planSupervision drops all but the kept capabilities, and supervises the command. If killsDescendants is set,
// it returns the argument for [nsexec.Plan.KillDescendants].
func (p *Process) planSupervision(command nsexec.Slot, timeout time.Duration, kept capabilities, killsDescendants bool) (descendants nsexec.Slot) {
	plan := p.plan
	p.closeOtherFiles()
	plan.Call(unix.SYS_CLOSE_RANGE, 0, len(p.files)-1, 0)
	kept.set(plan)
	setNoNewPrivs(plan)
	plan.Doing("supervise the command")
	if killsDescendants {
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

// Wait waits until every process is gone, and returns the resources that they used.
func (i *Init) Wait() (usage unix.Rusage) {
	if status := nsexec.Reap(i.process.Pid, &usage); i.process.onHost && status != 0 {
		i.process.killOrphans()
	}
	i.process.Pid = 0
	i.process.Release()
	return usage
}
