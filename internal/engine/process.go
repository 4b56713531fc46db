// Package engine turns an OCI spec into plans, and runs them in an executor, which ends up executing the
// container's program. Sandboxes and OCI containers both follow these steps:
//
//	Create or Join -> [OpenTerminal] -> [EnterRoot] -> [BecomeInit] -> Confine -> Exec
//
// Each process collects its steps in one plan, which is sent when Go needs an answer. So a step's error may
// come from a later call than the one that planned it.
package engine

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/nsexec"
	"github.com/lockrun/lockrun/internal/rootfs"
)

// Process is an executor that is being set up to run a container's program.
type Process struct {
	// Pid is the id on the host of a process that is lockrun's child. It is 0 if another executor is the parent.
	Pid int

	// launcher is the executor that forked it, until its mounts are planned.
	launcher *Process
	// dismissed are the pids of helpers that have been told to exit, but not reaped yet.
	dismissed []int
	executor  *nsexec.Executor
	plan      *nsexec.Plan
	// files are lockrun's descriptors that the process has as 0, 1, 2 and so on. One that a pty replaced is -1.
	files []int
	// root holds the container's root directory.
	root nsexec.Slot
	// builder is set until a new container has entered its root.
	builder *rootfs.Builder
	// inUserNamespace is set if its ids are not the host's.
	inUserNamespace bool
	// droppedBounding has the capabilities that a zygote, which it is or descends from, has taken out of the bounding set.
	droppedBounding uint64
	// onHost is set if it has no namespace of its own.
	onHost bool
	// ownsSession is from [StartOnHost].
	ownsSession func(session int) bool
	// terminal holds the peer of the pty from OpenTerminal, if any.
	terminal nsexec.Slot
	events   event.Sink
}

func newProcess(executor *nsexec.Executor, pid int, files []int) *Process {
	return &Process{Pid: pid, executor: executor, plan: executor.Plan(), files: slices.Clone(files)}
}

// forkChild plans a child of the process, and returns it with the slot that will hold its id.
func (p *Process) forkChild(files []int) (child *Process, pid nsexec.Slot, err error) {
	executor, err := p.plan.Fork(func(forks func(nsexec.Step) nsexec.Step) {
		pid = forks(p.plan.Call(unix.SYS_CLONE, int(unix.SIGCHLD), 0)).Keep()
	})
	if err != nil {
		return nil, 0, err
	}
	return newProcess(executor, 0, files), pid, nil
}

// Plan returns the steps that are not yet sent, for a caller with more to add.
func (p *Process) Plan() *nsexec.Plan { return p.plan }

// Sync waits until everything planned so far is done.
func (p *Process) Sync() error {
	err := p.plan.Run()
	p.reapHelpers()
	if errors.Is(err, nsexec.ErrGone) {
		return ErrKilled
	}
	return err
}

// ErrKilled means that the process died during set-up.
var ErrKilled = errors.New("the container's process was killed during set-up (is the memory limit too low?)")

// Release closes lockrun's connection to the process, without killing it.
func (p *Process) Release() {
	p.dismissLauncher()
	p.plan.Discard()
	p.executor.Close()
	p.reapHelpers()
}

// Abort kills and reaps the process.
func (p *Process) Abort() {
	p.Release()
	if p.Pid > 0 {
		_ = unix.Kill(p.Pid, unix.SIGKILL) // an unreaped child's id cannot have been reused
		nsexec.Reap(p.Pid, nil)
		p.Pid = 0
	}
}

// makeNonDumpable keeps other processes of the same user away from the executor's memory and descriptors.
// A change of ids resets the flag, so this must follow each one.
func makeNonDumpable(p *nsexec.Plan) {
	p.Doing("make the process non-dumpable")
	p.Call(unix.SYS_PRCTL, unix.PR_SET_DUMPABLE, 0)
}

func startSession(p *nsexec.Plan) {
	p.Doing("start a session")
	p.Call(unix.SYS_SETSID)
}
