// Package livehost keeps a running sandbox's view true while the host goes on editing the shared paths.
// It refreshes overlays, has displaced covers restored, and shares afresh a file that the host has replaced.
package livehost

import (
	"cmp"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/engine"
	"github.com/lockrun/lockrun/internal/nsexec"
	"github.com/lockrun/lockrun/internal/rootfs"
	"github.com/lockrun/lockrun/internal/sandbox/cover"
	"github.com/lockrun/lockrun/internal/sandbox/view"
	"github.com/lockrun/lockrun/internal/sys/procfd"
)

// RefreshInterval is how long a running command may see an old file in a read-only share that hides a path.
const RefreshInterval = 250 * time.Millisecond

// Mounts describes those of a sandbox with namespaces.
type Mounts struct {
	Covers []view.Cover
	// PatternShares are those in which [Follower.AddCovers] can put more.
	PatternShares []view.Mount
	// BusyDirs are the host's directories between the top of a refreshed overlay and a mount inside it.
	// The mount keeps them in use, so no refresh shows one that the host has put in their place.
	BusyDirs []string
	// Spec is set if a share may be mounted afresh, and returns its mount.
	Spec func(view.Mount) specs.Mount
	// HasOwnRoot is set for a sandbox on an image or a --rootfs.
	HasOwnRoot bool
	// MayBeKept is set if [Follower.KeepMounts] is to work.
	MayBeKept bool
}

// Follower follows the host for one sandbox. Once it has started, any goroutine may call its methods.
type Follower struct {
	mounts Mounts
	view   *view.View
	// covers is nil if there are none.
	covers *cover.Watcher

	overlayMutex sync.Mutex
	overlays     []rootfs.OverlayCache

	// mutex guards the rest. namespace and root are the sandbox's, or -1 if they are not needed.
	mutex     sync.Mutex
	namespace engine.MountNamespace
	root      int
	inodes    []sharedInode
}

// New returns a follower that knows of no mounts.
func New() *Follower { return &Follower{namespace: -1, root: -1} }

// AddOverlay is called for each overlay that is mounted over a directory of the host's.
func (f *Follower) AddOverlay(overlay rootfs.OverlayCache) { f.overlays = append(f.overlays, overlay) }

// AddSetupSteps has a process that has entered its root hand over what is needed to change its mounts later.
// With readsFiles, [Follower.ReadFile] works too.
func (f *Follower) AddSetupSteps(plan *nsexec.Plan, mounts Mounts, readsFiles bool) {
	if f.mounts = mounts; mounts.Spec != nil || readsFiles {
		plan.TakeFile(plan.Open("/", unix.O_PATH), func(fd int) error {
			f.root = fd
			return nil
		})
	}
	if len(mounts.Covers)+len(mounts.PatternShares) > 0 {
		f.covers = cover.NewWatcher(plan, mounts.Covers, mounts.PatternShares)
	}
	if mounts.Spec != nil || f.covers != nil || mounts.MayBeKept {
		engine.FetchMountNamespace(plan, func(namespace engine.MountNamespace) { f.namespace = namespace })
	}
}

// Start begins to follow the host, once the mounts are made. [Follower.ReplacedPaths] will cover the shares that
// isFollowed picks. namesChanged is called when a name beside a cover may have changed.
// noInotify is why the covers have to be sampled, if they do.
func (f *Follower) Start(v *view.View, isFollowed func(view.Mount) bool, lapsed func(cover.Lapse), namesChanged func()) (noInotify, err error) {
	f.view = v
	f.noteSharedInodes(isFollowed)
	if f.covers == nil {
		return nil, nil
	}
	f.covers.Namespace, f.covers.Refresh = f.namespace, func(all bool) { _ = f.refresh(all) }
	f.covers.NamesChanged = namesChanged
	return f.covers.Start(lapsed)
}

// AddCovers returns once they are mounted, or reported as lapses that cannot be restored.
func (f *Follower) AddCovers(covers []view.Cover) {
	if len(covers) > 0 {
		f.covers.Add(covers)
	}
}

// CheckCovers reports any lapse that has not been noticed yet.
func (f *Follower) CheckCovers() {
	if f.covers != nil {
		f.covers.Check()
	}
}

// HasReadOnlyOverlay reports whether [Follower.RefreshReadOnly] has anything to do.
func (f *Follower) HasReadOnlyOverlay() bool {
	f.overlayMutex.Lock()
	defer f.overlayMutex.Unlock()
	return slices.ContainsFunc(f.overlays, func(overlay rootfs.OverlayCache) bool { return overlay.ReadOnly })
}

// RefreshReadOnly makes the read-only overlays show the host as it is now. A failure lasts only until the next call.
func (f *Follower) RefreshReadOnly() { _ = f.refresh(false) }

// RefreshAll makes every overlay show the host as it is now.
func (f *Follower) RefreshAll() error { return f.refresh(true) }

func (f *Follower) refresh(all bool) (err error) {
	f.overlayMutex.Lock()
	defer f.overlayMutex.Unlock()
	for _, overlay := range f.overlays {
		if all || overlay.ReadOnly {
			err = cmp.Or(err, overlay.Drop())
		}
	}
	return err
}

// ReadFile returns up to maxSize bytes of a regular file in the sandbox's root filesystem, or nothing.
func (f *Follower) ReadFile(path string, maxSize int64) []byte {
	f.mutex.Lock()
	fd, err := f.openInside(path, unix.RESOLVE_NO_MAGICLINKS|unix.RESOLVE_NO_XDEV)
	f.mutex.Unlock()
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return nil
	}
	file, err := os.OpenFile(procfd.Path(fd), os.O_RDONLY|unix.O_NONBLOCK, 0) // a lease must not hold it up
	if err != nil {
		return nil
	}
	defer file.Close()
	content, _ := io.ReadAll(io.LimitReader(file, maxSize))
	return content
}

func (f *Follower) openInside(path string, resolve uint64) (int, error) {
	return unix.Openat2(f.root, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | resolve})
}

// KeepMounts keeps the sandbox's filesystems mounted until this process has exited.
func (f *Follower) KeepMounts() {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if f.namespace >= 0 {
		_, _ = unix.FcntlInt(uintptr(f.namespace), unix.F_DUPFD_CLOEXEC, 0)
	}
}

// Stop reports the last lapses, and lets go of the sandbox's mounts. It may be called again.
func (f *Follower) Stop() {
	if f.covers != nil {
		f.covers.Stop()
	}
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.overlayMutex.Lock()
	defer f.overlayMutex.Unlock()
	for _, overlay := range f.overlays {
		overlay.Close()
	}
	for _, fd := range []int{f.root, int(f.namespace)} {
		if fd >= 0 {
			unix.Close(fd)
		}
	}
	f.overlays, f.root, f.namespace = nil, -1, -1
}
