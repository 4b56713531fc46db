// Package cover keeps a running sandbox's hidden and protected paths covered while the host edits them.
// Start reading at [Watcher].
//
// A cover is a mount, and the kernel drops a mount when the host unlinks its mount point or renames a file over it.
// In a read-only or copy-on-write share, the mount point is a placeholder in an overlay, which the host cannot
// touch. Elsewhere the cover can only be mounted again, a moment later. That moment is called a lapse.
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

// Lapse is a moment in which a path was not covered.
type Lapse struct {
	view.Cover
	// Removed is true if nothing is at the path now. It has no cover until something is.
	Removed bool
	// Err is why the cover could not be restored. The sandbox must then end.
	Err error
}

// Watcher watches the covers of one sandbox. Any goroutine may call its methods.
type Watcher struct {
	// Namespace is the sandbox's mount namespace.
	Namespace engine.MountNamespace
	// Refresh drops the cached names of the sandbox's read-only overlays, or of all its overlays.
	Refresh func(all bool)
	// NamesChanged is called at each check.
	NamesChanged func()

	mutex sync.Mutex
	paths []*coveredPath
	// shares has the outermost share of each cover, by its destination.
	shares  map[string]*share
	inotify int
	// inotifyFile is nil if no inotify instance could be made, and inotifyErr then says why.
	inotifyFile *os.File
	inotifyErr  error
	// usesInotify is set once earlyPeriod is over.
	usesInotify bool
	// report is nil unless the watcher is running.
	report  func(Lapse)
	stopped chan struct{}
}

// NewWatcher adds steps that hand the watcher its descriptors, to the plan of a process that has entered its root.
// laterShares are those in which [Watcher.Add] can put more covers.
func NewWatcher(plan *nsexec.Plan, covers []view.Cover, laterShares []view.Mount) *Watcher {
	w := &Watcher{shares: map[string]*share{}, stopped: make(chan struct{})}
	shareOf := func(top view.Mount) *share {
		if w.shares[top.Dest] == nil {
			w.shares[top.Dest] = planShare(plan, top)
		}
		return w.shares[top.Dest]
	}
	for _, c := range covers {
		w.paths = append(w.paths, newCoveredPath(c, shareOf(c.Top())))
		shareOf(c.Top()).notePins(c)
	}
	for _, top := range laterShares {
		shareOf(top)
	}
	return w
}

// Add mounts more covers in a sandbox that is running. That they were missing so far is no lapse.
func (w *Watcher) Add(covers []view.Cover) {
	w.mutex.Lock()
	if report := w.report; report != nil {
		w.report = func(lapse Lapse) {
			if lapse.Err != nil {
				report(lapse)
			}
		}
		for _, c := range covers {
			path := newCoveredPath(c, w.shares[c.Top().Dest])
			w.paths = append(w.paths, path)
			_ = w.keepCovered(path, path.first) // the check below deals with a directory that cannot be searched
		}
		w.report = report
	}
	w.mutex.Unlock()
	w.Check()
}

// Start mounts any cover that is missing, and from then on calls report for each lapse.
// If the watcher must sample because inotify cannot be used, unwatched says why.
func (w *Watcher) Start(report func(Lapse)) (unwatched, err error) {
	if w.inotify, w.inotifyErr = unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK); w.inotifyErr == nil {
		w.inotifyFile = os.NewFile(uintptr(w.inotify), "inotify")
	}
	w.report = func(lapse Lapse) { err = errors.Join(err, lapse.Err) }
	unwatched = w.check(false)
	if w.report = report; w.inotifyFile != nil || unwatched != nil { // placeholders need no sampling
		go w.loop()
	}
	return unwatched, err
}

// Check returns once each cover that the host has displaced so far is restored and reported.
func (w *Watcher) Check() { _ = w.check(false) }

// Suspend stops the checks until resume is called.
func (w *Watcher) Suspend() (resume func()) {
	w.mutex.Lock()
	return w.mutex.Unlock
}

// Stop reports the last lapses, and closes its descriptors of the sandbox's mounts. It may be called again.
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
		unix.Close(path.originalFD)
	}
	w.shares, w.report = nil, nil
	_ = w.inotifyFile.Close() // there may be none
	close(w.stopped)
}

func (w *Watcher) loop() {
	for start := time.Now(); time.Since(start) < earlyPeriod; {
		if !w.sleep(earlyInterval) {
			return
		}
		w.Check()
	}
	w.mutex.Lock()
	w.usesInotify = true
	w.mutex.Unlock()
	buffer := make([]byte, 64<<10)
	for mustSample := true; ; {
		if !mustSample {
			_, _ = w.inotifyFile.Read(buffer) // which name changed does not matter
		}
		start := time.Now()
		mustSample = w.check(!mustSample) != nil || w.inotifyFile == nil
		// A command that churns in a watched directory must not keep lockrun busy.
		rest := min(2*time.Since(start), sampleInterval)
		if mustSample {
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

// check restores every cover. It returns why inotify might miss the next change, or nil.
func (w *Watcher) check(namesChanged bool) (unwatched error) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if w.report == nil {
		return nil
	}
	if namesChanged {
		w.Refresh(false)
	}
	w.NamesChanged()
	for _, share := range w.shares {
		share.followHostChanges()
	}
	watches := map[string]error{}
	for _, path := range w.paths {
		// The watches come first, so that no change falls between the check and them.
		err := w.addWatches(path, path.last, watches)
		found := path.resolve()
		err = cmp.Or(err, w.addWatches(path, found, watches), w.keepCovered(path, found))
		if !path.hasPlaceholder() {
			unwatched = cmp.Or(unwatched, err)
		}
		w.hideRenamed(path)
	}
	return unwatched
}

// addWatches watches each directory in which a rename or unlink can displace a cover. Any of them may be new.
// results has the outcome for the directories that this check has already tried.
func (w *Watcher) addWatches(path *coveredPath, found resolution, results map[string]error) (failure error) {
	for _, relative := range append([]string{path.PathIn(path.Top()), found.real}, found.links...) {
		dirs := parents(relative)
		slices.Reverse(dirs) // a directory that is made after its parent is watched gives an event
		for _, dir := range append([]string{""}, dirs...) {
			dir = filepath.Join(path.share.hostPath, dir)
			err, known := results[dir]
			if !known {
				err = w.addWatch(dir)
				results[dir] = err
			}
			if err != nil && !isAbsent(err) {
				failure = fmt.Errorf("%s: %w", dir, err)
			}
		}
	}
	return failure
}

func (w *Watcher) addWatch(dir string) error {
	if w.inotifyErr != nil || !w.usesInotify {
		return cmp.Or(w.inotifyErr, unix.Access(dir, unix.R_OK)) // a watch will need that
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
