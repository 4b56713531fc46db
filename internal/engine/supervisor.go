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

// killGrace is how long a supervisor has to kill its tree before lockrun does that from outside.
const killGrace = 500 * time.Millisecond

// Supervisor is the parent of one of a [Zygote]'s commands, and adopts its orphans. If the command
// ends by itself, the orphans keep running. [Supervisor.Kill] kills them all.
//
// The command can stop or kill its supervisor, so no guarantee of a policy may depend on the supervisor alone.
type Supervisor struct {
	// OnStop, if set, is called by [Supervisor.Wait] when a signal stops the command.
	OnStop func(by unix.Signal)
	// OnLoss, if set, is called by [Supervisor.Wait] when something other than lockrun has killed the supervisor.
	OnLoss func()

	zygote  *Zygote
	process *Process
	// id and command are the pids of the supervisor and the command in the sandbox's namespace.
	id, command int
	startedAt   time.Duration
	// usage is the last thing that the supervisor reports, so it stays nil if the supervisor is killed.
	usage *unix.Rusage

	mutex    sync.Mutex
	released bool
	// killTimer kills the tree from outside if the supervisor does not.
	killTimer *time.Timer
	// treeKilled is set if lockrun killed the supervisor after it had killed the supervisor's tree.
	treeKilled bool
}

// Supervise starts a supervisor in a session of its own. files become the command's stdio, where -1
// is the null device, and must stay open until [Process.Exec] has returned.
func (z *Zygote) Supervise(files []int) (*Supervisor, error) {
	s := &Supervisor{zygote: z, startedAt: proctree.Uptime()}
	var err error
	if s.process, s.id, err = z.fork(); err != nil {
		return nil, err
	}
	z.supervisors.Store(s.id, true)
	p, plan := s.process, s.process.plan
	plan.Doing("set up the command's streams")
	// Lent descriptors arrive with low numbers, so they are moved out of the way first.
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

// OpenTerminal calls [Process.OpenTerminal], except on the host, where stdin is already a pty.
func (s *Supervisor) OpenTerminal(t Terminal) {
	if s.process.onHost {
		s.process.controlTerminal(0)
	} else {
		s.process.OpenTerminal(t)
	}
}

// Fork returns the process that is to run the command. The caller must call [Supervisor.Wait], even after an error.
func (s *Supervisor) Fork() (*Process, error) {
	p, plan := s.process, s.process.plan
	command, pid, id, err := p.forkCommand()
	if err != nil {
		return nil, err
	}
	s.mutex.Lock()
	s.command = id
	s.mutex.Unlock()
	command.plan.SetSignalMask(unix.SIG_SETMASK, 0)

	var kept capabilities
	if !p.onHost {
		kept = capabilities{effective: 1 << unix.CAP_KILL, permitted: 1 << unix.CAP_KILL}
	}
	descendants := p.planSupervision(pid, 0, kept, true)
	// If the command has not been reaped, supervision was interrupted, and the whole tree must die.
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

// Pid returns the supervisor's id on the host, or 0 if it is gone.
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
	if s.released || s.killTimer != nil {
		return
	}
	s.process.executor.StopSupervising()
	s.killTimer = time.AfterFunc(killGrace, func() {
		if pid := s.Pid(); pid != 0 {
			s.ensureExit(proctree.Kill(func() []int { return proctree.Children(pid) }))
		}
	})
}

// KillSparing kills the command and what it started, except for the spared processes and their descendants.
// Only children of the command or of the supervisor can be spared.
func (s *Supervisor) KillSparing(spared []int) {
	supervisor, command := s.Pid(), s.CommandPid()
	if command != 0 {
		_ = unix.Kill(command, unix.SIGSTOP)
	}
	treeKilled := proctree.Kill(func() []int {
		tops := slices.Concat(proctree.Children(command), proctree.Children(supervisor))
		return slices.DeleteFunc(tops, func(pid int) bool { return pid == command || slices.Contains(spared, pid) })
	})
	if command = s.CommandPid(); command != 0 { // looked up again, because the pid may have been reused
		_ = unix.Kill(command, unix.SIGKILL)
	}
	go s.ensureExit(treeKilled)
}

// ensureExit continues a supervisor whose command was killed, and kills it if the sandbox stops it again.
func (s *Supervisor) ensureExit(treeKilled bool) {
	for signal := unix.SIGCONT; ; time.Sleep(killGrace) {
		pid := s.Pid()
		s.mutex.Lock()
		over := s.released || pid == 0
		if !over && (signal == unix.SIGCONT || proctree.IsStopped(pid)) {
			s.treeKilled = treeKilled && signal == unix.SIGKILL
			_ = unix.Kill(pid, signal)
		}
		s.mutex.Unlock()
		if signal = unix.SIGKILL; over {
			return
		}
	}
}

// Wait returns how the command ended and the resources used by the processes that were waited for.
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
	treeKilled := s.treeKilled
	if s.killTimer != nil {
		s.killTimer.Stop()
	}
	s.process.Release()
	s.mutex.Unlock()
	s.zygote.supervisors.Delete(s.id)

	if s.usage != nil {
		return status, *s.usage
	}
	if s.command != 0 && !ended && !treeKilled {
		s.killOrphans()
		if s.OnLoss != nil {
			s.OnLoss()
		}
	}
	return status, usage
}

// killOrphans kills the tree of a supervisor that has died. That tree is now mixed with the orphans of other
// commands, so this kills every orphan that started after the supervisor did.
func (s *Supervisor) killOrphans() {
	for deadline := time.Now().Add(killGrace); len(proctree.Children(s.Pid())) > 0 && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond) // its socket closes before its children are reparented
	}
	proctree.Kill(func() []int {
		return slices.DeleteFunc(s.zygote.Orphans(), func(pid int) bool { return proctree.StartedBefore(pid, s.startedAt) })
	})
}
