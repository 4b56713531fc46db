package engine

import (
	"encoding/binary"
	"slices"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/nsexec"
	"github.com/lockrun/lockrun/internal/sys/proctree"
)

// sweepGrace is how long a supervisor has to kill its tree before lockrun does that from outside.
const sweepGrace = 500 * time.Millisecond

// Supervisor is the parent of one of a [Zygote]'s commands, and adopts its orphans. When the command
// ends it leaves them running; when asked, it kills them all.
//
// The command can stop or kill it, so nothing that a policy promises rests on it alone.
type Supervisor struct {
	// OnStop and OnLoss, if set, are called by [Supervisor.Wait]: when a signal stops the command, and
	// when something other than lockrun has killed the supervisor.
	OnStop func(by unix.Signal)
	OnLoss func()

	zygote  *Zygote
	process *Process
	// id and command are ids inside.
	id, command int
	born        time.Duration
	// usage is the last thing that it reports.
	usage *unix.Rusage

	mutex    sync.Mutex
	released bool
	forcing  *time.Timer
	// swept: lockrun killed it, and had killed what it was to kill.
	swept bool
}

// Supervise starts a supervisor in a session of its own. files become the command's stdio, where -1
// is the null device, and must stay open until [Process.Exec] has returned.
func (n *Zygote) Supervise(files []int) (*Supervisor, error) {
	s := &Supervisor{zygote: n, born: proctree.Uptime()}
	var err error
	if s.process, s.id, err = n.fork(); err != nil {
		return nil, err
	}
	n.supervisors.Store(s.id, true)
	p, plan := s.process, s.process.plan
	plan.Doing("set up the command's streams")
	// Whatever is lent arrives at low numbers, so it all moves out of the way first.
	const aside = 32
	moved := map[int]nsexec.Slot{}
	for number, fd := range files {
		if fd >= 0 {
			moved[number] = plan.Call(unix.SYS_FCNTL, plan.Lend(fd), unix.F_DUPFD_CLOEXEC, aside).Result()
		}
	}
	if len(files) > 3 {
		plan.Call(unix.SYS_FCNTL, nsexec.Control, unix.F_DUPFD_CLOEXEC, aside).Into(nsexec.Control)
		plan.Call(unix.SYS_FCNTL, p.root, unix.F_DUPFD_CLOEXEC, aside).Into(p.root)
	}
	for number, fd := range moved {
		plan.Call(unix.SYS_DUP3, fd, number, 0)
	}
	p.files = slices.Clone(files)
	setIgnored(plan, unix.SIGCHLD, false)
	plan.Call(unix.SYS_SETSID)
	plan.Call(unix.SYS_PRCTL, unix.PR_SET_CHILD_SUBREAPER, 1)
	return s, nil
}

// OpenTerminal is [Process.OpenTerminal]. On the host, stdin is a pty already.
func (s *Supervisor) OpenTerminal(t Terminal) {
	if s.process.onHost {
		s.process.controlTerminal(0)
	} else {
		s.process.OpenTerminal(t)
	}
}

// Fork returns the process that is to run the command. Whatever comes of it, [Supervisor.Wait] follows.
func (s *Supervisor) Fork() (*Process, error) {
	p, plan := s.process, s.process.plan
	command, pid, id, err := p.forkCommand()
	if err != nil {
		return nil, err
	}
	s.mutex.Lock()
	s.command = id
	s.mutex.Unlock()
	command.plan.Call(unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, nsexec.Value(command.plan, uint64(0)), 0, 8)

	var kept capabilities
	if !p.onHost {
		kept = capabilities{effective: 1 << unix.CAP_KILL, permitted: 1 << unix.CAP_KILL}
	}
	descendants := p.planSupervision(pid, 0, kept, true)
	// A command that is not yet reaped has not ended by itself.
	plan.Call(unix.SYS_WAITID, unix.P_PID, pid, 0, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, 0).Branch(func() { plan.KillDescendants(descendants) }, nil, unix.ECHILD)
	usage := nsexec.Value(plan, unix.Rusage{})
	plan.Call(unix.SYS_GETRUSAGE, unix.RUSAGE_CHILDREN, usage)
	plan.Fetch(usage, int(unsafe.Sizeof(unix.Rusage{})), func(data []byte) {
		s.usage = &unix.Rusage{}
		_, _ = binary.Decode(data, binary.NativeEndian, s.usage) // the size is the one asked for
	})
	plan.Call(unix.SYS_EXIT_GROUP, 0)
	if err := plan.Send(); err != nil {
		command.Release()
		return nil, err
	}
	return command, nil
}

// Pid returns its id on the host, or 0 if it is gone.
func (s *Supervisor) Pid() int { return childWithID(s.zygote.unlessEnded(s.zygote.pid), s.id) }

// CommandPid returns the command's id on the host, or 0 if it is gone.
func (s *Supervisor) CommandPid() int { return childWithID(s.Pid(), s.command) }

func childWithID(parent, id int) int {
	for _, pid := range proctree.Children(parent) {
		if proctree.InnermostID(pid) == id {
			return pid
		}
	}
	return 0
}

// Signal sends a signal to the command's process group.
func (s *Supervisor) Signal(signal unix.Signal) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if !s.released && s.command != 0 {
		s.process.executor.Signal(-s.command, signal)
	}
}

// Kill ends the command and all that it started. It does not wait.
func (s *Supervisor) Kill() {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.released || s.forcing != nil {
		return
	}
	s.process.executor.StopSupervising()
	s.forcing = time.AfterFunc(sweepGrace, func() {
		if pid := s.Pid(); pid != 0 {
			s.seeOut(proctree.Kill(func() []int { return proctree.Children(pid) }))
		}
	})
}

// KillSparing ends the command and what it started, but for the trees of some of its and the supervisor's children.
func (s *Supervisor) KillSparing(spared []int) {
	supervisor, command := s.Pid(), s.CommandPid()
	if command != 0 {
		_ = unix.Kill(command, unix.SIGSTOP)
	}
	swept := proctree.Kill(func() []int {
		tops := slices.Concat(proctree.Children(command), proctree.Children(supervisor))
		return slices.DeleteFunc(tops, func(pid int) bool { return pid == command || slices.Contains(spared, pid) })
	})
	if command = s.CommandPid(); command != 0 { // by now its id may be another's
		_ = unix.Kill(command, unix.SIGKILL)
	}
	go s.seeOut(swept)
}

// seeOut continues a supervisor whose command was killed, and kills one that the sandbox stops again.
func (s *Supervisor) seeOut(swept bool) {
	for signal := unix.SIGCONT; ; time.Sleep(sweepGrace) {
		pid := s.Pid()
		s.mutex.Lock()
		over := s.released || pid == 0
		if !over && (signal == unix.SIGCONT || proctree.IsStopped(pid)) {
			s.swept = swept && signal == unix.SIGKILL
			_ = unix.Kill(pid, signal)
		}
		s.mutex.Unlock()
		if signal = unix.SIGKILL; over {
			return
		}
	}
}

// Wait returns how the command ended and what its waited-for processes used.
func (s *Supervisor) Wait() (status unix.WaitStatus, usage unix.Rusage) {
	status = unix.WaitStatus(unix.SIGKILL)
	ended := false
	for s.command != 0 {
		event, err := s.process.executor.NextEvent()
		if err != nil {
			break
		}
		if !event.Status.Stopped() {
			status, ended = event.Status, true
		} else if s.OnStop != nil {
			s.OnStop(event.Status.StopSignal())
		}
	}
	s.mutex.Lock()
	s.released = true
	swept := s.swept
	if s.forcing != nil {
		s.forcing.Stop()
	}
	s.process.Release()
	s.mutex.Unlock()
	s.zygote.supervisors.Delete(s.id)

	if s.usage != nil {
		return status, *s.usage
	}
	if s.command != 0 && !ended && !swept {
		s.killStrays()
		if s.OnLoss != nil {
			s.OnLoss()
		}
	}
	return status, usage
}

// killStrays follows the supervisor's death. Its tree is now among the strays, and is told from most by its age.
func (s *Supervisor) killStrays() {
	for deadline := time.Now().Add(sweepGrace); len(proctree.Children(s.Pid())) > 0 && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond) // its socket closes before its children move
	}
	proctree.Kill(func() []int {
		return slices.DeleteFunc(s.zygote.Strays(), func(pid int) bool { return proctree.StartedBefore(pid, s.born) })
	})
}
