package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/engine"
	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/network/gate"
	"github.com/lockrun/lockrun/internal/network/rule"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/sys/deadline"
	"github.com/lockrun/lockrun/internal/sys/stdio"
)

// Instance is the sandbox of a running box: it is set up once, and runs any number of commands.
// Any goroutine may call its methods, but Pause, Resume and Stop one at a time.
type Instance struct {
	// Clock runs while the sandbox is not paused.
	Clock deadline.Clock

	s      *sandbox
	zygote *engine.Zygote
	// process is what a command gets unless it asks otherwise.
	process *specs.Process
	// rootDir is the sandbox's root directory, if it has a root filesystem of its own.
	rootDir int
	watcher *watcher
	// resume is set while it is paused.
	resume func() error

	mutex sync.Mutex
	spans map[*Execution]bool
	// reported: the gate has named a destination, and will not again until it is told to.
	reported bool
	// pastLapses are all since the start, and untoldLapses those that no command has been told of.
	pastLapses, untoldLapses []string
}

// StartInstance sets the sandbox up, with its layers in dir.
func StartInstance(p policy.Policy, dir string, origin PinnedInputs, say event.Sink) (*Instance, error) {
	l := &Instance{rootDir: -1, spans: map[*Execution]bool{}}
	l.s = &sandbox{policy: p, say: say, refused: l.noteRefusal, unreachable: l.noteUnreachable, lapsed: l.noteLapse, store: store{dir: dir, lasting: true}, result: newResult()}
	l.s.command = []string{"sh"} // a spec needs one; each command brings its own
	origin.restore(l.s)
	err := l.s.resolve()
	if err == nil {
		_, err = l.s.takeBaselines()
	}
	if err == nil {
		err = l.s.isolate(l.attempt)
	}
	if err != nil {
		l.s.root.close()
		return nil, err
	}
	l.watcher = startWatcher(l)
	return l, nil
}

func (l *Instance) attempt(isolation isolation) (err error) {
	s := l.s
	if !holdsUppers(s.store.dir) && isolation.name() == policy.IsolationNamespaces {
		if s.store.copies = true; s.root != nil {
			return fmt.Errorf("the filesystem of %s cannot hold an overlay's files, which a box on an image needs; set LOCKRUN_HOME to a place on another", s.store.dir)
		}
	}
	if err = s.prepare(isolation); err == nil {
		if err = l.launch(); err != nil {
			_ = s.limits.await() // launch has reported its failure, or an earlier one
			err = errors.Join(err, s.limits.release())
		}
	}
	if err != nil {
		s.release(isolation)
	}
	return err
}

func (l *Instance) launch() error {
	s := l.s
	null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(null)
	process, spec, err := s.isolation.launch(&stdio.Streams{Files: [3]int{null, null, null}})
	if err != nil {
		return err
	}
	if l.process = spec; s.root != nil {
		plan := process.Plan()
		plan.FetchFile(plan.Open("/", unix.O_PATH).Result(), func(fd int) error {
			l.rootDir = fd
			return nil
		})
	}
	if l.zygote, err = process.BecomeZygote(spec, s.isolation.rulesets()); err != nil {
		return setUpError{err}
	}
	_, err = s.filter()
	if err = cmp.Or(err, s.admit()); err != nil {
		l.zygote.Kill()
		s.host.stop()
		l.zygote.Wait()
		return err
	}
	if s.store.copies && len(s.policy.Cow) > 0 && s.isolation.name() == policy.IsolationNamespaces {
		s.say.Emit(event.Line("the filesystem of " + s.store.dir + " cannot hold an overlay's files, so --cow works on a copy, which the host's later edits do not reach"))
	}
	s.result.Enforced = s.enforced()
	return nil
}

// Enforced returns what confines its commands, and each protection that is held by a weaker method.
func (l *Instance) Enforced() (Enforced, []string) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return l.s.result.Enforced, append(slices.Clip(l.s.result.Degraded), l.pastLapses...)
}

// Layers lists the directories that hold its files.
func (l *Instance) Layers() []Layer { return l.s.layers() }

// Cgroups lists the directories of its cgroups.
func (l *Instance) Cgroups() []string {
	return slices.Compact(slices.Sorted(maps.Values(l.s.limits.group.Dirs)))
}

// Workdir returns where its commands start.
func (l *Instance) Workdir() string { return l.process.Cwd }

// Locate returns the name that its commands have for a path of the policy's, such as /workspace.
// The two differ only where it has no mounts.
func (l *Instance) Locate(path string) string {
	if host, ok := l.s.isolation.(*onHost); ok {
		return host.locate(path)
	}
	return path
}

// Gate returns the way in and out of its network.
func (l *Instance) Gate() (*gate.Gate, error) {
	switch {
	case l.s.gate != nil:
		return l.s.gate, nil
	case l.s.policy.Net == policy.NetHost:
		return nil, errors.New("the box has --net host: it reaches every host, and its ports are the host's")
	}
	return nil, needsNamespaces("changing a box's network")
}

// Publish returns an address of the host's that reaches a port, given as to --publish.
func (l *Instance) Publish(value string) (string, error) {
	if l.s.gate != nil {
		return l.s.gate.Publish(value)
	}
	wanted, err := rule.ParsePublication(value)
	if err != nil {
		return "", err
	}
	// Its ports are the host's.
	if wanted.Host.Port() == wanted.Port && (l.s.policy.Net == policy.NetHost || slices.ContainsFunc(l.s.policy.Publish, func(text string) bool {
		published, _ := rule.ParsePublication(text)
		return published.Port == wanted.Port
	})) {
		return wanted.Host.String(), nil
	}
	_, err = l.Gate()
	return "", err
}

// AwaitEnd returns once the sandbox has ended, by [Instance.Stop] or otherwise.
func (l *Instance) AwaitEnd() { l.zygote.AwaitEnd() }

// Pause freezes every process, and the clock.
func (l *Instance) Pause() (err error) {
	if l.resume, err = l.watcher.pause(); err != nil {
		return err
	}
	if mounted, ok := l.s.isolation.(*inNamespaces); ok {
		mounted.mover.WaitIdle()
	}
	l.Clock.Pause()
	return nil
}

// Resume undoes [Instance.Pause].
func (l *Instance) Resume() error {
	err := l.resume()
	if err == nil {
		l.resume = nil
		l.Clock.Resume()
	}
	return err
}

// Stop ends every process, and returns once they and the sandbox's mounts and cgroups are gone.
func (l *Instance) Stop() error {
	s := l.s
	s.isolation.ending()
	l.zygote.Kill()
	var err error
	if l.resume != nil { // in cgroup v1 a frozen process does not die
		err = l.Resume()
	}
	l.watcher.stop()
	s.host.stop() // it may kill the zygote, so it must not outlast the wait
	l.zygote.Wait()
	if l.rootDir >= 0 {
		unix.Close(l.rootDir)
	}
	err = errors.Join(err, s.limits.release())
	s.release(s.isolation)
	s.root.close()
	return err
}
