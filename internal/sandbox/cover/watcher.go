// Package cover keeps a running sandbox's hidden and protected paths covered while the host edits them.
//
// A cover is a mount, and the kernel drops a mount when the host unlinks the path or renames another over it.
// In a read-only or copy-on-write share the mount stands on a placeholder in an overlay, out of the host's
// reach. Elsewhere it can only be made again, a moment later. A [Watcher] does that, and reports the lapse.
package cover

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/engine"
	"github.com/lockrun/lockrun/internal/nsexec"
	"github.com/lockrun/lockrun/internal/sandbox/view"
)

const (
	// sampleInterval is how often a path is checked where inotify cannot watch it.
	sampleInterval = 20 * time.Millisecond
	// Closing an inotify instance that has had a watch takes about 10 ms, which is longer than a short run.
	// So for earlyPeriod the watcher samples instead.
	earlyPeriod, earlyInterval = 100 * time.Millisecond, time.Millisecond
)

// Lapse is a time in which a path was not covered.
type Lapse struct {
	view.Cover
	// Removed: nothing is at the path, so it has no cover until something is.
	Removed bool
	// Err is why the cover could not be restored. The sandbox must then end.
	Err error
}

// Watcher watches the covers of one sandbox. Any goroutine may call its methods.
type Watcher struct {
	// Namespace is the sandbox's. Refresh makes its read-only overlays, or all, show the host as it is now.
	Namespace engine.MountNamespace
	Refresh   func(all bool)

	mutex sync.Mutex
	paths []*coveredPath
	// shares are the covers' outermost ones, by their destinations.
	shares  map[string]*share
	inotify int
	// events reads inotify. It is nil, and noInotify says why, if there is no instance to be had.
	events    *os.File
	noInotify error
	// addsWatches is set once the early period is over.
	addsWatches bool
	// report is nil unless the watcher is running.
	report  func(Lapse)
	stopped chan struct{}
}

// NewWatcher plans, for a process that has entered its root, to hand over what the watcher needs.
func NewWatcher(plan *nsexec.Plan, covers []view.Cover) *Watcher {
	w := &Watcher{shares: map[string]*share{}, stopped: make(chan struct{})}
	for _, c := range covers {
		top := c.Top()
		if w.shares[top.Dest] == nil {
			w.shares[top.Dest] = planShare(plan, top)
		}
		w.paths = append(w.paths, newCoveredPath(c, w.shares[top.Dest]))
	}
	return w
}

// Start covers what is not covered yet, and from then on tells report of each lapse. If it has to sample,
// unwatched is why.
func (w *Watcher) Start(report func(Lapse)) (unwatched, err error) {
	if w.inotify, w.noInotify = unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK); w.noInotify == nil {
		w.events = os.NewFile(uintptr(w.inotify), "inotify")
	}
	w.report = func(lapse Lapse) { err = errors.Join(err, lapse.Err) }
	unwatched = w.check(false)
	if w.report = report; w.events != nil || unwatched != nil { // placeholders need no sampling
		go w.watch()
	}
	return unwatched, err
}

// Check returns once each cover that the host has displaced so far is restored and reported.
func (w *Watcher) Check() { _ = w.check(false) }

// Suspend keeps the watcher from looking until resume is called.
func (w *Watcher) Suspend() (resume func()) {
	w.mutex.Lock()
	return w.mutex.Unlock
}

// Stop reports the last lapses, and lets go of the sandbox's mounts. It may be called again.
func (w *Watcher) Stop() {
	w.Check()
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if w.shares == nil {
		return
	}
	for _, share := range w.shares {
		share.close()
	}
	for _, path := range w.paths {
		unix.Close(path.original)
	}
	w.shares, w.report = nil, nil
	_ = w.events.Close() // there may be none
	close(w.stopped)
}

func (w *Watcher) watch() {
	for start := time.Now(); time.Since(start) < earlyPeriod; {
		if !w.sleep(earlyInterval) {
			return
		}
		w.Check()
	}
	w.mutex.Lock()
	w.addsWatches = true
	w.mutex.Unlock()
	buffer := make([]byte, 64<<10)
	for samples := true; ; {
		if !samples {
			_, _ = w.events.Read(buffer) // which name changed does not matter
		}
		start := time.Now()
		samples = w.check(!samples) != nil || w.events == nil
		// A command that churns in a watched directory must not keep lockrun busy.
		rest := min(2*time.Since(start), sampleInterval)
		if samples {
			rest = sampleInterval
		}
		if !w.sleep(rest) {
			return
		}
	}
}

// sleep returns false if the watcher is stopped meanwhile.
func (w *Watcher) sleep(duration time.Duration) bool {
	select {
	case <-w.stopped:
		return false
	case <-time.After(duration):
		return true
	}
}

// check returns why inotify may not tell of the next lapse, or nil.
func (w *Watcher) check(namesChanged bool) (unwatched error) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if w.report == nil {
		return nil
	}
	if namesChanged {
		w.Refresh(false)
	}
	for _, share := range w.shares {
		share.locate()
	}
	watches := map[string]error{}
	for _, path := range w.paths {
		// The watches come first, so that no change falls between the check and them.
		err := w.addWatches(path, path.last, watches)
		found := path.resolve()
		err = cmp.Or(err, w.addWatches(path, found, watches), w.keepCovered(path, found))
		if !path.isHeld() {
			unwatched = cmp.Or(unwatched, err)
		}
		w.followRename(path)
	}
	return unwatched
}

// addWatches watches each directory in which a change of name can displace a cover. Any of them may be new.
// done has the outcome for those that this check has met already.
func (w *Watcher) addWatches(path *coveredPath, found resolution, done map[string]error) (failure error) {
	for _, relative := range append([]string{path.PathIn(path.Top()), found.real}, found.links...) {
		dirs := parents(relative)
		slices.Reverse(dirs) // a directory that is made after its parent is watched gives an event
		for _, dir := range append([]string{""}, dirs...) {
			dir = filepath.Join(path.share.hostPath, dir)
			err, met := done[dir]
			if !met {
				err = w.addWatch(dir)
				done[dir] = err
			}
			if err != nil && !isAbsent(err) {
				failure = fmt.Errorf("%s: %w", dir, err)
			}
		}
	}
	return failure
}

func (w *Watcher) addWatch(dir string) error {
	if w.noInotify != nil || !w.addsWatches {
		return cmp.Or(w.noInotify, unix.Access(dir, unix.R_OK)) // a watch will need that
	}
	_, err := unix.InotifyAddWatch(w.inotify, dir, unix.IN_CREATE|unix.IN_DELETE|unix.IN_MOVE|unix.IN_ONLYDIR)
	return err
}

// parents returns the directories above a relative path, the innermost first.
func parents(relative string) (dirs []string) {
	for dir := filepath.Dir(relative); dir != "."; dir = filepath.Dir(dir) {
		dirs = append(dirs, dir)
	}
	return dirs
}

func isAbsent(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP)
}
