package sandbox

import (
	"cmp"
	"errors"
	"maps"
	"os"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/engine"
	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/network/gate"
	"github.com/lockrun/lockrun/internal/network/rule"
	"github.com/lockrun/lockrun/internal/network/secret"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/sandbox/isolation"
	"github.com/lockrun/lockrun/internal/sandbox/result"
	"github.com/lockrun/lockrun/internal/sandbox/store"
	"github.com/lockrun/lockrun/internal/sys/deadline"
	"github.com/lockrun/lockrun/internal/sys/stdio"
)

// Instance is the sandbox of a running box: it is set up once, and runs any number of commands.
// Any goroutine may call its methods, but Pause, Resume and Stop one at a time.
type Instance struct {
	// Clock runs while the sandbox is not paused.
	Clock *deadline.Clock

	sandbox *sandbox
	zygote  *engine.Zygote
	// defaults is the spec of a command that asks for nothing else.
	defaults *specs.Process
	// resume is set while it is paused.
	resume func() error
}

// StartInstance sets the sandbox up, with its store in dir. secrets has NAME=VALUE for each of the policy's.
func StartInstance(p policy.Policy, dir string, pinned PinnedInputs, secrets []string, events event.Sink) (*Instance, error) {
	s := &sandbox{}
	s.Policy, s.IsBox, s.Store.Dir, s.Events = p, true, dir, events
	s.Args = []string{"sh"} // a spec needs a command; each execution brings its own
	pinned.restore(s)
	i := &Instance{Clock: &s.clock, sandbox: s}
	err := s.ReadSecrets(secrets, pinned.Placeholders)
	if err == nil {
		err = s.resolve()
	}
	if err == nil {
		err = cmp.Or(s.Store.SaveBaselines(p.Cow), s.Store.OpenStacks())
	}
	if err == nil {
		err = s.isolate(i.attempt)
	}
	if err != nil {
		s.closeProject()
		s.Root.Close()
		return nil, err
	}
	return i, nil
}

func (i *Instance) attempt() (err error) {
	s := i.sandbox
	if err = s.isolation.Prepare(); err == nil {
		if err = i.launch(); err != nil {
			_ = s.Limits.Await() // err is its error, or an earlier one
			err = errors.Join(err, s.Limits.Release())
		}
	}
	if err != nil {
		s.report(s.isolation.Release())
	}
	return err
}

func (i *Instance) launch() error {
	s := i.sandbox
	null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(null)
	first, spec, err := s.isolation.Launch(&stdio.Streams{Files: [3]int{null, null, null}})
	if err != nil {
		return err
	}
	i.defaults = spec
	if i.zygote, err = first.BecomeZygote(spec, s.isolation.Rulesets()); err != nil {
		return isolation.SetupError{Err: err}
	}
	if _, err = s.awaitProfile(); err == nil {
		err = s.admit(i.zygote)
	}
	if err != nil {
		i.zygote.Kill()
		i.reap()
	}
	return err
}

// reap returns once the killed processes are gone.
func (i *Instance) reap() {
	i.sandbox.watcher.Stop()
	i.sandbox.allocationBrokers.Stop()
	i.sandbox.Follower.Stop() // it may kill the zygote, so it must not outlast the wait
	i.zygote.Wait()
}

// Enforced returns what confines its commands, and each protection that is enforced by weaker means.
func (i *Instance) Enforced() (enforced result.Enforced, degraded []string) {
	s := i.sandbox
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.enforced(), event.Messages(slices.Concat(s.weaknesses, s.pastLapses))
}

// Layers lists the directories that hold its files.
func (i *Instance) Layers() []store.Layer { return i.sandbox.isolation.Layers() }

// Cgroups lists the directories of its cgroups.
func (i *Instance) Cgroups() []string {
	return slices.Compact(slices.Sorted(maps.Values(i.sandbox.Limits.CgroupDirs())))
}

// Workdir returns where its commands start.
func (i *Instance) Workdir() string { return i.defaults.Cwd }

// Secrets returns those that it was started with.
func (i *Instance) Secrets() secret.Set { return i.sandbox.Secrets }

// Gate returns the way in and out of its network.
func (i *Instance) Gate() (*gate.Gate, error) {
	if g := i.sandbox.isolation.Gate(); g != nil {
		return g, nil
	}
	if i.sandbox.Policy.Net == policy.NetHost {
		return nil, errors.New("the box has --net host: it reaches every host, and its ports are the host's")
	}
	return nil, isolation.NeedsNamespaces("changing a box's network")
}

// Publish returns an address of the host's that reaches a port, given as to --publish.
func (i *Instance) Publish(value string) (string, error) {
	g, noGate := i.Gate()
	if g != nil {
		return g.Publish(value)
	}
	wanted, err := rule.ParsePublication(value)
	if err != nil {
		return "", err
	}
	// Without a gate, the box's ports are the host's.
	p := i.sandbox.Policy
	isOpen := p.Net == policy.NetHost || slices.ContainsFunc(p.Publish, func(text string) bool {
		published, _ := rule.ParsePublication(text)
		return published.Port == wanted.Port
	})
	if isOpen && wanted.Host.Port() == wanted.Port {
		return wanted.Host.String(), nil
	}
	return "", noGate
}

// Blame is [Execution.Blame] for all that are running.
func (i *Instance) Blame(cause event.Event) {
	for _, e := range i.sandbox.running() {
		e.Blame(cause)
	}
}

// AwaitEnd returns once the sandbox has ended, by [Instance.Stop] or otherwise.
func (i *Instance) AwaitEnd() { i.zygote.AwaitEnd() }

// Pause freezes every process, and the clock.
func (i *Instance) Pause() (err error) {
	if i.resume, err = i.sandbox.watcher.Pause(); err != nil {
		return err
	}
	i.sandbox.isolation.AwaitFileWork()
	i.Clock.Pause()
	return nil
}

// Resume undoes [Instance.Pause].
func (i *Instance) Resume() error {
	err := i.resume()
	if err == nil {
		i.resume = nil
		i.Clock.Resume()
	}
	return err
}

// AbandonFiles is for a process that exits after [Instance.Stop], when the files will not be used again. The kernel then
// unmounts the overlays after it has closed the process's sockets, so nobody waits while it writes them back and frees their caches.
func (i *Instance) AbandonFiles() { i.sandbox.Follower.KeepMounts() }

// Stop ends every process, and returns once they and the sandbox's mounts and cgroups are gone.
func (i *Instance) Stop() (err error) {
	s := i.sandbox
	s.isolation.BeforeKill()
	i.zygote.Kill()
	if i.resume != nil { // in cgroup v1 a frozen process does not die
		err = i.Resume()
	}
	i.reap()
	err = errors.Join(err, s.Limits.Release())
	s.report(s.isolation.Release())
	s.closeProject()
	s.Root.Close()
	return err
}
