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

// Zygote is an executor that stays in a sandbox and forks each of its commands. They so share one
// Landlock domain, and can signal and trace each other. Any goroutine may call its methods.
type Zygote struct {
	// first is the zygote itself in a pid namespace, and on the host an init above it.
	first *Init
	// top is the first's id on the host, and pid the zygote's. Once ended is set they may be others'.
	top, pid int
	ended    atomic.Bool

	mutex   sync.Mutex
	process *Process
	// supervisors are the running ones, by their ids inside.
	supervisors sync.Map
}

// ErrSandboxGone means that a zygote has ended, and every process with it.
var ErrSandboxGone = errors.New("the sandbox has stopped")

// zygoteCapabilities are those that a command may be given, and those that it takes to give them.
const zygoteCapabilities = 1<<unix.CAP_CHOWN | 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_FOWNER | 1<<unix.CAP_FSETID | 1<<unix.CAP_KILL |
	1<<unix.CAP_SETGID | 1<<unix.CAP_SETUID | 1<<unix.CAP_SETPCAP | 1<<unix.CAP_NET_BIND_SERVICE | 1<<unix.CAP_SETFCAP

// BecomeZygote binds the process by the rulesets and leaves it waiting. Its stdio is the null device.
// It ends, and everything in the sandbox, when lockrun is gone. It ends too if this fails.
func (p *Process) BecomeZygote(process *specs.Process, rulesets []*landlock.Ruleset) (n *Zygote, err error) {
	n = &Zygote{first: &Init{process: p}, top: p.Pid, pid: p.Pid, process: p}
	if p.onHost {
		if n.first, n.process, err = p.BecomeInit(0); err != nil {
			p.Abort()
			return nil, err
		}
		n.pid, n.process.onHost = n.first.command, true
	}
	p, plan := n.process, n.process.plan
	p.adoptStdio(process.User)
	if p.onHost {
		takeCredentials(plan, process, p.events)
	} else {
		capabilities{effective: zygoteCapabilities, permitted: zygoteCapabilities}.set(plan)
		plan.Call(unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0)
	}
	for _, ruleset := range rulesets {
		ruleset.Enforce(plan, p.root)
	}
	p.closeOtherFiles()
	plan.Doing("reset the signals")
	plan.BlockSignals()
	for signal := unix.SIGHUP; signal <= unix.SIGSYS; signal++ {
		if signal != unix.SIGKILL && signal != unix.SIGSTOP {
			// The kernel then reaps its children. A write past RLIMIT_FSIZE fails, and kills nothing.
			setIgnored(plan, signal, signal == unix.SIGCHLD || signal == unix.SIGXFSZ)
		}
	}
	if err := p.Sync(); err != nil {
		n.Kill()
		n.Wait()
		return nil, err
	}
	return n, nil
}

func setIgnored(plan *nsexec.Plan, signal unix.Signal, ignored bool) {
	var action [4]uint64
	if ignored {
		action[0] = 1
	}
	plan.Call(unix.SYS_RT_SIGACTION, int(signal), nsexec.Value(plan, action), 0, 8)
}

// Pid returns the id on the host of the process beneath which the whole sandbox lives, or 0 once it has ended.
func (n *Zygote) Pid() int { return n.unlessEnded(n.top) }

func (n *Zygote) unlessEnded(pid int) int {
	if n.ended.Load() {
		return 0
	}
	return pid
}

// keepAwake continues the zygote until stop is called. Outside a pid namespace, commands can stop it.
func (n *Zygote) keepAwake() (stop func()) {
	stopped := make(chan struct{})
	go func() {
		for {
			select {
			case <-stopped:
				return
			case <-time.After(sweepGrace / 10):
				n.first.Signal(unix.SIGCONT)
			}
		}
	}()
	return func() { stopped <- struct{}{} }
}

// fork returns a child, and its id inside. Nothing here may fail in the zygote, which would end it.
func (n *Zygote) fork() (child *Process, id int, err error) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	if n.ended.Load() {
		return nil, 0, ErrSandboxGone
	}
	parent, plan := n.process, n.process.plan
	if parent.onHost {
		defer n.keepAwake()()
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
	child.inUserNamespace, child.onHost = parent.inUserNamespace, parent.onHost
	child.root = child.plan.Open("/", unix.O_PATH).Keep()
	return child, id, nil
}

// Lend returns the socket of an executor that has a process's user and working directory, and no
// seccomp filter. It ends when the socket is closed. revive continues it, should a command have stopped it.
func (n *Zygote) Lend(process *specs.Process) (socket int, revive func(), err error) {
	child, id, err := n.fork()
	if err != nil {
		return -1, nil, err
	}
	defer child.Release()
	child.assume(process)
	child.closeOtherFiles()
	if err := child.Sync(); err != nil {
		return -1, nil, err
	}
	socket, err = child.executor.HandOver()
	return socket, func() {
		if pid := childWithID(n.pid, id); pid != 0 {
			_ = unix.Kill(pid, unix.SIGCONT) // it may have just ended
		}
	}, err
}

// Strays returns the top of each tree of processes that no supervisor has: what ended commands left behind.
func (n *Zygote) Strays() (pids []int) {
	for _, pid := range proctree.Children(n.Pid()) {
		if _, supervises := n.supervisors.Load(proctree.InnermostID(pid)); !supervises && pid != n.pid {
			pids = append(pids, pid)
		}
	}
	return pids
}

// ReviveSupervisors continues those that a command has stopped, which could not report its end.
func (n *Zygote) ReviveSupervisors() {
	for _, pid := range proctree.Children(n.unlessEnded(n.pid)) {
		if !proctree.IsStopped(pid) {
			continue
		}
		if _, supervises := n.supervisors.Load(proctree.InnermostID(pid)); supervises {
			_ = unix.Kill(pid, unix.SIGCONT)
		}
	}
}

// IsEmpty reports whether the sandbox has no process but lockrun's own lasting ones.
func (n *Zygote) IsEmpty() bool {
	return len(proctree.Children(n.pid)) == 0 && (n.pid == n.Pid() || len(n.Strays()) == 0)
}

// Kill ends every process. It must not be called after [Zygote.Wait].
func (n *Zygote) Kill() { n.first.Kill() }

// AwaitEnd returns once the sandbox has ended, for whatever reason.
func (n *Zygote) AwaitEnd() {
	for pid := n.Pid(); errors.Is(unix.Waitid(unix.P_PID, pid, nil, unix.WEXITED|unix.WNOWAIT, nil), unix.EINTR); {
	}
}

// Wait returns once every process is gone.
func (n *Zygote) Wait() {
	n.AwaitEnd()
	n.mutex.Lock()
	defer n.mutex.Unlock()
	n.ended.Store(true)
	n.first.Wait()
	n.process.Release()
}
