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

	"github.com/lockrun/lockrun/internal/deadline"
	"github.com/lockrun/lockrun/internal/engine"
	"github.com/lockrun/lockrun/internal/netgate"
	"github.com/lockrun/lockrun/internal/netrule"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/stdio"
)

// Lasting is the sandbox of a running box: it is set up once, and runs any number of commands.
// Any goroutine may call its methods, but Pause, Resume and Stop one at a time.
type Lasting struct {
	// Clock runs while the sandbox is not paused.
	Clock deadline.Clock

	s       *sandbox
	nursery *engine.Nursery
	// process is what a command gets unless it asks otherwise.
	process *specs.Process
	// rootDir is the sandbox's root directory, if it has a root filesystem of its own.
	rootDir int
	watcher *watcher
	// resume is set while it is paused.
	resume func() error

	mutex sync.Mutex
	spans map[*Span]bool
	// reported: the gate has named a destination, and will not again until it is told to.
	reported bool
	// pastLapses are all since the start, and untoldLapses those that no command has been told of.
	pastLapses, untoldLapses []string
}

// StartLasting sets the sandbox up, with its layers in dir.
func StartLasting(p policy.Policy, dir string, origin Origin, say func(string)) (*Lasting, error) {
	l := &Lasting{rootDir: -1, spans: map[*Span]bool{}}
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

func (l *Lasting) attempt(isolation isolation) (err error) {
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

func (l *Lasting) launch() error {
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
	if l.nursery, err = process.BecomeNursery(spec, s.isolation.rulesets()); err != nil {
		return setUpError{err}
	}
	_, err = s.filter()
	if err = cmp.Or(err, s.admit()); err != nil {
		l.nursery.Kill()
		s.host.stop()
		l.nursery.Wait()
		return err
	}
	if s.store.copies && len(s.policy.Cow) > 0 && s.isolation.name() == policy.IsolationNamespaces {
		s.say("the filesystem of " + s.store.dir + " cannot hold an overlay's files, so --cow works on a copy, which the host's later edits do not reach")
	}
	s.result.Enforced = s.enforced()
	return nil
}

// Enforced returns what confines its commands, and each protection that is held by a weaker method.
func (l *Lasting) Enforced() (Enforced, []string) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return l.s.result.Enforced, append(slices.Clip(l.s.result.Degraded), l.pastLapses...)
}

// Layers lists the directories that hold its files.
func (l *Lasting) Layers() []Layer { return l.s.layers() }

// Cgroups lists the directories of its cgroups.
func (l *Lasting) Cgroups() []string {
	return slices.Compact(slices.Sorted(maps.Values(l.s.limits.group.Dirs)))
}

// Workdir returns where its commands start.
func (l *Lasting) Workdir() string { return l.process.Cwd }

// Locate returns the name that its commands have for a path of the policy's, such as /workspace.
// The two differ only where it has no mounts.
func (l *Lasting) Locate(path string) string {
	if host, ok := l.s.isolation.(*onHost); ok {
		return host.locate(path)
	}
	return path
}

// Gate returns the way in and out of its network.
func (l *Lasting) Gate() (*netgate.Gate, error) {
	switch {
	case l.s.gate != nil:
		return l.s.gate, nil
	case l.s.policy.Net == policy.NetHost:
		return nil, errors.New("the box has --net host: it reaches every host, and its ports are the host's")
	}
	return nil, needsNamespaces("changing a box's network")
}

// Publish returns an address of the host's that reaches a port, given as to --publish.
func (l *Lasting) Publish(value string) (string, error) {
	if l.s.gate != nil {
		return l.s.gate.Publish(value)
	}
	wanted, err := netrule.ParsePublication(value)
	if err != nil {
		return "", err
	}
	// Its ports are the host's.
	if wanted.Host.Port() == wanted.Port && (l.s.policy.Net == policy.NetHost || slices.ContainsFunc(l.s.policy.Publish, func(text string) bool {
		published, _ := netrule.ParsePublication(text)
		return published.Port == wanted.Port
	})) {
		return wanted.Host.String(), nil
	}
	_, err = l.Gate()
	return "", err
}

// AwaitEnd returns once the sandbox has ended, by [Lasting.Stop] or otherwise.
func (l *Lasting) AwaitEnd() { l.nursery.AwaitEnd() }

// Pause freezes every process, and the clock.
func (l *Lasting) Pause() (err error) {
	if l.resume, err = l.watcher.pause(); err != nil {
		return err
	}
	if mounted, ok := l.s.isolation.(*inNamespaces); ok {
		mounted.mover.Settle()
	}
	l.Clock.Pause()
	return nil
}

// Resume undoes [Lasting.Pause].
func (l *Lasting) Resume() error {
	err := l.resume()
	if err == nil {
		l.resume = nil
		l.Clock.Resume()
	}
	return err
}

// Stop ends every process, and returns once they and the sandbox's mounts and cgroups are gone.
func (l *Lasting) Stop() error {
	s := l.s
	s.isolation.ending()
	l.nursery.Kill()
	var err error
	if l.resume != nil { // in cgroup v1 a frozen process does not die
		err = l.Resume()
	}
	l.watcher.stop()
	s.host.stop() // it may kill the nursery, so it must not outlast the wait
	l.nursery.Wait()
	if l.rootDir >= 0 {
		unix.Close(l.rootDir)
	}
	err = errors.Join(err, s.limits.release())
	s.release(s.isolation)
	s.root.close()
	return err
}
