// Package cover keeps a running sandbox's hidden and protected paths covered while the host edits them.
//
// A cover is a mount, and the kernel drops a mount when the host unlinks the path or renames another over it.
// In a read-only or copy-on-write share the mount stands on a placeholder in an overlay, out of the host's
// reach. Elsewhere it can only be made again, a moment later. A [Watcher] does that, and reports the lapse.
package cover

import (
	"errors"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/engine"
	"github.com/lockrun/lockrun/internal/nsexec"
	"github.com/lockrun/lockrun/internal/view"
)

// SampleInterval is how often a path is checked where inotify cannot watch it.
const SampleInterval = 20 * time.Millisecond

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
	// Namespace is the sandbox's. Refresh makes its overlays show the host as it is now.
	Namespace engine.MountNamespace
	Refresh   func()

	mutex sync.Mutex
	paths []*coveredPath
	// shares are descriptors of the covers' outermost shares, by their destinations. The sandbox can move
	// a share that lies in its private space, so no path from its root is to be trusted.
	shares map[string]int
	// dirs are the host's directories in which a change of name can displace a cover.
	dirs    map[string]bool
	inotify int
	events  *os.File
	report  func(Lapse)
	stopped chan struct{}
}

// NewWatcher plans, for a process that has entered its root, to hand over what the watcher needs.
func NewWatcher(plan *nsexec.Plan, covers []view.Cover) *Watcher {
	w := &Watcher{shares: map[string]int{}, dirs: map[string]bool{}, inotify: -1, stopped: make(chan struct{})}
	for _, c := range covers {
		top := c.Top()
		w.paths = append(w.paths, &coveredPath{Cover: c, original: -1})
		for dir := c.Source; dir != top.Source; {
			dir = filepath.Dir(dir)
			w.dirs[dir] = true
		}
		if _, planned := w.shares[top.Dest]; planned {
			continue
		}
		w.shares[top.Dest] = -1
		plan.Doing("open", top.Dest)
		share := plan.Open(top.Dest, unix.O_PATH).Result()
		plan.FetchFile(share, func(fd int) error {
			w.shares[top.Dest] = fd
			return nil
		})
		plan.Close(share)
	}
	return w
}

// Start restores what the host has displaced during set-up, and from then on tells report of each lapse.
// It returns whether the watcher has to sample, because the caller has used up its inotify instances or watches.
func (w *Watcher) Start(report func(Lapse)) (samples bool, err error) {
	if w.inotify, err = unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK); err == nil {
		w.events = os.NewFile(uintptr(w.inotify), "inotify")
	}
	err = nil
	w.report = func(lapse Lapse) { err = errors.Join(err, lapse.Err) }
	samples = !w.check(false)
	w.report = report
	go w.watch(samples)
	return samples, err
}

// Check returns once each cover that the host has displaced so far is restored and reported.
func (w *Watcher) Check() { w.check(false) }

// Suspend keeps the watcher from looking until resume is called.
func (w *Watcher) Suspend() (resume func()) {
	w.mutex.Lock()
	return w.mutex.Unlock
}

// Stop reports the last lapses, and lets go of the sandbox's mounts. It may be called again.
func (w *Watcher) Stop() {
	w.check(false)
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if w.shares == nil {
		return
	}
	for _, fd := range w.shares {
		unix.Close(fd)
	}
	for _, path := range w.paths {
		unix.Close(path.original)
	}
	w.shares, w.report = nil, nil
	_ = w.events.Close() // there may be none
	close(w.stopped)
}

func (w *Watcher) watch(samples bool) {
	buffer := make([]byte, 64<<10)
	for {
		if !samples {
			_, _ = w.events.Read(buffer) // which name changed does not matter
		}
		start := time.Now()
		samples = !w.check(!samples)
		// A command that churns in a watched directory must not keep lockrun busy.
		rest := min(2*time.Since(start), SampleInterval)
		if samples {
			rest = SampleInterval
		}
		select {
		case <-w.stopped:
			return
		case <-time.After(rest):
		}
	}
}

// check returns whether inotify will tell of the next change.
func (w *Watcher) check(namesChanged bool) (watched bool) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if w.report == nil {
		return false
	}
	// The watches come first, so that no change falls between the check and them. A directory may be new.
	watched = true
	for dir := range w.dirs {
		_, err := unix.InotifyAddWatch(w.inotify, dir, unix.IN_CREATE|unix.IN_DELETE|unix.IN_MOVE|unix.IN_ONLYDIR)
		watched = watched && (err == nil || isAbsent(err))
	}
	if namesChanged {
		w.Refresh()
	}
	for _, path := range w.paths {
		share := w.shares[path.Top().Dest]
		watched = w.keepCovered(path, share) && watched
		w.followRename(path, share)
	}
	return watched
}

func isAbsent(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP)
}
