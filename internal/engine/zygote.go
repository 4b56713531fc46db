package engine

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/landlock"
	"github.com/lockrun/lockrun/internal/nsexec"
	"github.com/lockrun/lockrun/internal/sys/proctree"
)

// Zygote is an executor that stays in a sandbox and forks each of its commands. The commands therefore share
// one Landlock domain, and can signal and trace each other. Any goroutine may call its methods.
type Zygote struct {
	// first is the sandbox's first process. In a pid namespace that is the zygote, and on the host it is the zygote's parent.
	first *Init
	// top and pid are the host's pids for first and for the zygote. Once ended is set, they may have been reused.
	top, pid int
	ended    atomic.Bool

	mutex   sync.Mutex
	process *Process
	// supervisors is the set of running supervisors, by their pids in the sandbox's namespace.
	supervisors sync.Map
}

// ErrSandboxGone means that a zygote has ended, and every process with it.
var ErrSandboxGone = errors.New("the sandbox has stopped")

// zygoteCapabilities are those that a command may be given, and those needed to give them.
const zygoteCapabilities = 1<<unix.CAP_CHOWN | 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_FOWNER | 1<<unix.CAP_FSETID | 1<<unix.CAP_KILL |
	1<<unix.CAP_SETGID | 1<<unix.CAP_SETUID | 1<<unix.CAP_SETPCAP | 1<<unix.CAP_NET_BIND_SERVICE | 1<<unix.CAP_SETFCAP

// BecomeZygote enforces the rulesets on the process and leaves it waiting. Its stdio must be the null device.
// The zygote and the whole sandbox end when lockrun is gone, or if this call fails.
func (p *Process) BecomeZygote(process *specs.Process, rulesets []*landlock.Ruleset) (z *Zygote, err error) {
	z = &Zygote{first: &Init{process: p}, top: p.Pid, pid: p.Pid, process: p}
	if p.onHost {
		if z.first, z.process, err = p.BecomeInit(0); err != nil {
			p.Abort()
			return nil, err
		}
		z.pid, z.process.onHost = z.first.command, true
	}
	p, plan := z.process, z.process.plan
	p.prepareStdio(process.User)
	if p.onHost {
		takeCredentials(plan, process, 0, p.events)
	} else {
		p.droppedBounding = ^uint64(zygoteCapabilities) // once here, which saves each command over 50 system calls
		dropBounding(plan, p.droppedBounding, false)
		capabilities{effective: zygoteCapabilities, permitted: zygoteCapabilities}.set(plan)
		setNoNewPrivs(plan)
	}
	for _, ruleset := range rulesets {
		ruleset.Enforce(plan, p.root)
	}
	p.closeOtherFiles()
	plan.Doing("reset the signals")
	plan.BlockSignals()
	for signal := unix.SIGHUP; signal <= unix.SIGSYS; signal++ {
		if signal != unix.SIGKILL && signal != unix.SIGSTOP {
			// With SIGCHLD ignored, the kernel reaps children. With SIGXFSZ ignored, a write past RLIMIT_FSIZE only fails.
			setIgnored(plan, signal, signal == unix.SIGCHLD || signal == unix.SIGXFSZ)
		}
	}
	if err := p.Sync(); err != nil {
		z.Kill()
		z.Wait()
		return nil, err
	}
	return z, nil
}

func setIgnored(plan *nsexec.Plan, signal unix.Signal, ignored bool) {
	var action [4]uint64
	if ignored {
		action[0] = 1
	}
	plan.Call(unix.SYS_RT_SIGACTION, int(signal), nsexec.Value(plan, action), 0, 8)
}

// Pid returns the id on the host of the process beneath which the whole sandbox lives, or 0 once it has ended.
func (z *Zygote) Pid() int { return z.unlessEnded(z.top) }

func (z *Zygote) unlessEnded(pid int) int {
	if z.ended.Load() {
		return 0
	}
	return pid
}

// keepAwake keeps sending SIGCONT to the zygote until stop is called. Outside a pid namespace, commands can stop it.
func (z *Zygote) keepAwake() (stop func()) {
	stopped := make(chan struct{})
	go func() {
		for {
			select {
			case <-stopped:
				return
			case <-time.After(killGrace / 10):
				z.first.Signal(unix.SIGCONT)
			}
		}
	}()
	return func() { stopped <- struct{}{} }
}

// fork returns a child and its pid in the sandbox's namespace. No step may fail here, because that would end the zygote.
func (z *Zygote) fork() (child *Process, id int, err error) {
	z.mutex.Lock()
	defer z.mutex.Unlock()
	if z.ended.Load() {
		return nil, 0, ErrSandboxGone
	}
	parent, plan := z.process, z.process.plan
	if parent.onHost {
		defer z.keepAwake()()
	}
	plan.Doing("start a process")
	pid := plan.NewSlot()
	executor, err := plan.Fork(func(forks func(nsexec.Step) nsexec.Step) {
		forks(plan.Call(unix.SYS_CLONE, int(unix.SIGCHLD), 0)).Into(pid).Tolerate(unix.EAGAIN, unix.ENOMEM)
	})
	if err != nil {
		return nil, 0, err
	}
	plan.FetchValue(pid, &id)
	if err = plan.Run(); errors.Is(err, nsexec.ErrGone) {
		err = ErrSandboxGone
	} else if id < 0 {
		err = fmt.Errorf("start a process: %w", unix.Errno(-id))
	}
	if err != nil {
		executor.Close()
		return nil, 0, err
	}
	child = newProcess(executor, 0, []int{-1, -1, -1})
	child.inUserNamespace, child.onHost, child.droppedBounding = parent.inUserNamespace, parent.onHost, parent.droppedBounding
	child.root = child.plan.Open("/", unix.O_PATH).Keep()
	return child, id, nil
}

// Lend returns the socket of an executor that has a process's user and working directory, and no
// seccomp filter. It ends when the socket is closed. pid returns its id on the host, or 0 once it has ended.
func (z *Zygote) Lend(process *specs.Process) (socket int, pid func() int, err error) {
	child, id, err := z.fork()
	if err != nil {
		return -1, nil, err
	}
	defer child.Release()
	child.takeOnIdentity(process)
	child.closeOtherFiles()
	if err := child.Sync(); err != nil {
		return -1, nil, err
	}
	socket, err = child.executor.HandOver()
	return socket, func() int { return childWithID(z.pid, id) }, err
}

// Orphans returns the processes that finished commands left behind, without their descendants.
func (z *Zygote) Orphans() (pids []int) {
	for _, pid := range proctree.Children(z.Pid()) {
		if _, supervises := z.supervisors.Load(proctree.InnermostID(pid)); !supervises && pid != z.pid {
			pids = append(pids, pid)
		}
	}
	return pids
}

// ReviveSupervisors continues any supervisor that a command has stopped, because it could not report the command's end.
func (z *Zygote) ReviveSupervisors() {
	for _, pid := range proctree.Children(z.unlessEnded(z.pid)) {
		if !proctree.IsStopped(pid) {
			continue
		}
		if _, supervises := z.supervisors.Load(proctree.InnermostID(pid)); supervises {
			_ = unix.Kill(pid, unix.SIGCONT)
		}
	}
}

// IsEmpty reports whether the sandbox has no processes other than the zygote and its init.
func (z *Zygote) IsEmpty() bool {
	return len(proctree.Children(z.pid)) == 0 && (z.pid == z.Pid() || len(z.Orphans()) == 0)
}

// Kill ends every process. It must not be called after [Zygote.Wait].
func (z *Zygote) Kill() { z.first.Kill() }

// AwaitEnd returns once the sandbox has ended, for whatever reason.
func (z *Zygote) AwaitEnd() {
	for pid := z.Pid(); errors.Is(unix.Waitid(unix.P_PID, pid, nil, unix.WEXITED|unix.WNOWAIT, nil), unix.EINTR); {
	}
}

// Wait returns once every process is gone.
func (z *Zygote) Wait() {
	z.AwaitEnd()
	z.mutex.Lock()
	defer z.mutex.Unlock()
	z.ended.Store(true)
	z.first.Wait()
	z.process.Release()
}
