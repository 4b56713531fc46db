package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/engine"
	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/sandbox/identity"
	"github.com/lockrun/lockrun/internal/sandbox/limits"
	"github.com/lockrun/lockrun/internal/sandbox/result"
	"github.com/lockrun/lockrun/internal/sys/proctree"
	"github.com/lockrun/lockrun/internal/sys/stdio"
)

// A command's terminal has this size until the caller gives it another.
const defaultRows, defaultColumns = 24, 80

// Command is one command for an [Instance]. The box's settings stand in for Env, Workdir and User where those are empty.
type Command struct {
	Args, Env     []string
	Workdir, User string
	// Timeout and CPUTime are no limit if zero.
	Timeout, CPUTime time.Duration
	// Files become its descriptors, where -1 is the null device. With Terminal, the first three are a pty instead.
	Files    []int
	Terminal bool
	// Named maps the number of each further descriptor that it is to have to a pipe.
	Named map[int]int
	// IsShell is set for a shell that will be given scripts through [Running.Script].
	IsShell bool
	// Why asks for what --why does, even if the box was made without it.
	Why    bool
	Events event.Sink
}

// Running is a command that has started in a box.
type Running struct {
	*Execution
	// Master is its pty's, if it has one, and is the caller's to close.
	Master int
	// Status is set by [Running.Wait].
	Status     unix.WaitStatus
	supervisor *engine.Supervisor
	// rlimitRaises is the sandbox's count when it started.
	rlimitRaises int64
	// runsScripts is set for a shell, whose state outlasts its process. An interpreter is not replaced just to raise its rlimits.
	runsScripts bool
}

// Start runs a command. If that fails, it returns the result instead.
func (i *Instance) Start(c Command) (*Running, *result.Result) {
	r := &Running{Execution: i.sandbox.newBoxExecution(c), Master: -1, rlimitRaises: i.sandbox.rlimitRaises.Load()}
	err := i.start(r, c)
	if err == nil {
		r.supervisor.OnLoss = func() { r.Blame(event.SupervisorLost{}) }
		return r, nil
	}
	if r.supervisor != nil {
		r.supervisor.Kill()
		r.supervisor.Wait()
	}
	stdio.CloseAll(r.Master)
	killedFor := r.stopLimits()
	r.unregister()
	r.checkProject()
	if killedFor.Has(limits.Timeout) {
		r.conclude(result.StatusKilled, killedFor)
		err = nil
	} else if errors.Is(err, unix.EAGAIN) {
		err = fmt.Errorf("%w: the box has reached its cap of %d processes and threads (--pids)", err, i.sandbox.Limits.Policy().Pids)
	}
	return nil, new(r.complete(err))
}

func (s *sandbox) newBoxExecution(c Command) *Execution {
	e := s.newExecution(c)
	if e.mark = s.Limits.Mark(); !c.IsShell {
		s.catchUpWithHost(c.Events)
		e.enterProject()
		e.takeUnreportedLapses()
	}
	return e
}

// beginInBox is register and startLimits, for a command that may have a CPU time limit which the box has not.
func (e *Execution) beginInBox(kill func(), top func() int) error {
	if p := e.sandbox.Limits.Policy(); e.command.CPUTime > 0 && p.CPUTime == 0 {
		sampled := []event.Event{event.WeakLimit{Option: "cpu-time", Cause: event.CgroupShared}}
		if p.Strict {
			return refusedByStrict(sampled...)
		}
		e.weaknesses = sampled
		e.events.Emit(event.Degraded{Weaknesses: sampled})
	}
	e.register(kill)
	e.startLimits(top)
	return nil
}

func (i *Instance) start(r *Running, c Command) error {
	s := i.sandbox
	spec, err := i.specFor(c)
	if err != nil {
		return err
	}
	r.canOnlyDelete = s.watcher.IsOverDisk()
	rulesets := s.limitWrites(spec, r.canOnlyDelete)
	if c.Terminal && !s.isolation.HasOwnTerminals() {
		master, peer, err := stdio.OpenPty()
		if err != nil {
			return err
		}
		defer unix.Close(peer)
		_ = unix.IoctlSetWinsize(master, unix.TIOCSWINSZ, &unix.Winsize{Row: defaultRows, Col: defaultColumns}) // it cannot fail on a pty
		r.Master, c.Files = master, []int{peer, peer, peer}
	}
	if r.supervisor, err = i.zygote.Supervise(c.Files); err != nil {
		return err
	}
	if err := r.beginInBox(r.supervisor.Kill, r.supervisor.Pid); err != nil {
		return err
	}
	if c.Terminal {
		r.supervisor.OpenTerminal(engine.Terminal{
			Replaces: []int{0, 1, 2}, Owner: spec.User.UID, Size: &specs.Box{Height: defaultRows, Width: defaultColumns},
			Opened: func(master int) error {
				r.Master = master
				return nil
			},
		})
	}
	process, err := r.supervisor.Fork()
	if err != nil {
		return err
	}
	defer process.Release()
	program, err := process.Confine(spec, rulesets)
	if err != nil {
		return err
	}
	process.Pass(c.Named)
	profile, _ := s.awaitProfile() // the sandbox has started, so there is one
	return r.exec(process, program, s.profileForUser(profile, spec.User.UID, spec.User.GID))
}

func (i *Instance) specFor(c Command) (*specs.Process, error) {
	s, spec := i.sandbox, *i.defaults
	spec.Args, spec.User.Umask, spec.Rlimits = c.Args, nil, s.Limits.Rlimits()
	if c.User != "" {
		if err := s.switchUser(&spec, c.User); err != nil {
			return nil, fmt.Errorf("--user %s: %w", c.User, err)
		}
	}
	spec.Env = slices.Concat(spec.Env, c.Env)
	if filepath.IsAbs(c.Workdir) {
		spec.Cwd = s.isolation.Locate(c.Workdir)
	} else {
		spec.Cwd = filepath.Join(spec.Cwd, c.Workdir)
	}
	if s.InstallsPackages() && spec.User.UID == 0 {
		caps := []string{"CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_FSETID", "CAP_KILL", "CAP_SETGID", "CAP_SETUID", "CAP_NET_BIND_SERVICE"}
		if !s.Policy.WritesToHost() {
			caps = append(caps, "CAP_SETFCAP")
		}
		spec.Capabilities = &specs.LinuxCapabilities{Bounding: caps, Effective: caps, Permitted: caps}
	}
	return &spec, nil
}

func (s *sandbox) switchUser(spec *specs.Process, name string) error {
	var accounts identity.Accounts
	if s.Root != nil {
		accounts = s.Follower.ReadFile // a command may have added the user
	}
	user, err := s.User.Switch(name, accounts)
	if user == nil {
		return err
	}
	if err := cmp.Or(s.isolation.CheckUserSwitch(), user.CheckMapped()); err != nil {
		return err
	}
	spec.User = specs.User{UID: user.UID, GID: user.GID, AdditionalGids: s.GroupsOf(*user)}
	if user.UID != s.User.UID {
		spec.Env = slices.Concat(spec.Env, []string{"HOME=" + user.Home}, user.Variables())
	}
	return nil
}

// IsAlive reports whether the command's process still exists.
func (r *Running) IsAlive() bool { return r.supervisor.CommandPid() != 0 }

// Signal sends a signal to the command's process group.
func (r *Running) Signal(signal unix.Signal) { r.supervisor.Signal(signal) }

// OnStop has [Running.Wait] call stopped each time that a signal stops the command.
func (r *Running) OnStop(stopped func(by unix.Signal)) { r.supervisor.OnStop = stopped }

// Wait returns once the command has ended. What it started runs on, unless it was killed.
func (r *Running) Wait() result.Result {
	status, usage := r.supervisor.Wait()
	r.Status = status
	r.result.CPUMillis, r.result.PeakMemoryBytes = result.Millis(limits.CPUTimeOf(usage)), usage.Maxrss<<10
	r.sandbox.watcher.AddCPUTime(limits.CPUTimeOf(usage))
	r.sandbox.watcher.AddWrites(usage.Oublock * 512)
	return r.Finish(status)
}

// RetireIfOutdated ends a box's shell if it cannot run the next script: what a process may write past --disk, its
// rlimits, and whether --why can observe it, are fixed at its start. What the shell left running is spared.
func (r *Running) RetireIfOutdated(next Command) (retired bool) {
	s := r.sandbox
	if s.watcher.IsOverDisk() == r.canOnlyDelete && (next.Why || s.Policy.Why) == (r.observer != nil) && (!r.runsScripts || !r.hasLowerRlimits()) {
		return false
	}
	r.supervisor.KillSparing(proctree.Beneath(r.supervisor.Pid()).Pids)
	return true
}

// Script begins the execution of one script that a running shell is about to be given. Killing it kills the
// shell and what that starts from now on, and spares what earlier scripts left running.
func (r *Running) Script(c Command) (*Execution, error) {
	r.runsScripts = true
	return r.beginWithin(c, func(_ *Execution, kill func()) { kill() })
}

// beginWithin begins an execution that the running process carries out. If it has to be ended, end
// is called with its mutex held, and with a function that kills as [Running.Script] describes.
func (r *Running) beginWithin(c Command, end func(e *Execution, kill func())) (*Execution, error) {
	supervisor := r.supervisor.Pid()
	if !r.IsAlive() {
		return nil, errors.New("the shell has ended")
	}
	earlier, shell := proctree.Beneath(supervisor).Pids, r.supervisor.CommandPid()
	e := r.sandbox.newBoxExecution(c)
	r.obstacles.Reset()
	e.obstacles, e.canOnlyDelete, e.result.Enforced = r.obstacles, r.canOnlyDelete, r.sandbox.enforced()
	e.observer, e.cpuTime = r.observer, limits.CPUTimeFromNow(supervisor)
	e.spared = slices.DeleteFunc(slices.Clone(earlier), func(pid int) bool { return pid == shell })
	kill := func() { r.supervisor.KillSparing(earlier) }
	err := e.beginInBox(func() { end(e, kill) }, func() int { return supervisor })
	if e.observer != nil && err == nil {
		e.startObserving()
	}
	return e, err
}
