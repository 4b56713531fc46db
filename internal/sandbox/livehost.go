package sandbox

import (
	"cmp"
	"path/filepath"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/engine"
	"github.com/lockrun/lockrun/internal/nsexec"
	"github.com/lockrun/lockrun/internal/rootfs"
	"github.com/lockrun/lockrun/internal/sandbox/cover"
	"github.com/lockrun/lockrun/internal/sandbox/view"
)

// liveHost keeps a sandbox's view true while the host goes on editing the shared paths.
type liveHost struct {
	covers []view.Cover
	// watcher is nil without covers.
	watcher *cover.Watcher
	// namespace and root are -1 unless a mount may have to be made again.
	namespace engine.MountNamespace
	root      int

	overlayMutex sync.Mutex
	overlays     []rootfs.OverlayCache

	// heldDirs are from dirsHeldByMounts.
	heldDirs   []string
	inodeMutex sync.Mutex
	inodes     []sharedInode
}

// sharedInode is a path of the host that the sandbox has by its inode, as a mount and a Landlock rule do.
type sharedInode struct {
	view.Mount
	id fileID
	// rebindable: a new mount is all that it takes to share the file that replaces it.
	rebindable bool
}

type fileID struct {
	device, inode uint64
	kind          uint32
}

// identify returns the zero value for a path that is missing.
func identify(path string) fileID {
	var stat unix.Stat_t
	_ = unix.Lstat(path, &stat)
	return fileID{stat.Dev, stat.Ino, stat.Mode & unix.S_IFMT}
}

func newLiveHost() *liveHost { return &liveHost{namespace: -1, root: -1} }

// planHandover plans, for a process that has entered its root, to hand over what it takes to change its mounts later.
func (h *liveHost) planHandover(plan *nsexec.Plan, rebinds bool) {
	if rebinds {
		root := plan.Open("/", unix.O_PATH).Result()
		plan.FetchFile(root, func(fd int) error {
			h.root = fd
			return nil
		})
		plan.Close(root)
	}
	if len(h.covers) > 0 {
		h.watcher = cover.NewWatcher(plan, h.covers)
	}
	if rebinds || h.watcher != nil {
		engine.FetchMountNamespace(plan, func(namespace engine.MountNamespace) { h.namespace = namespace })
	}
}

func (h *liveHost) addOverlay(overlay rootfs.OverlayCache) { h.overlays = append(h.overlays, overlay) }

func (h *liveHost) hasReadOnlyOverlay() bool {
	return slices.ContainsFunc(h.overlays, func(overlay rootfs.OverlayCache) bool { return overlay.ReadOnly })
}

// refresh makes the read-only overlays, and with all the others too, show the host as it is now.
func (h *liveHost) refresh(all bool) (err error) {
	h.overlayMutex.Lock()
	defer h.overlayMutex.Unlock()
	for _, overlay := range h.overlays {
		if all || overlay.ReadOnly {
			err = cmp.Or(err, overlay.Drop())
		}
	}
	return err
}

func (h *liveHost) refreshReadOnly() { _ = h.refresh(false) } // the next refresh is never far off

// watchHost starts to watch the covers, once the mounts are made. unwatched is why it has to sample, if it does.
func (s *sandbox) watchHost() (unwatched, err error) {
	h := s.host
	s.noteSharedInodes()
	if h.watcher == nil {
		return nil, nil
	}
	h.watcher.Namespace, h.watcher.Refresh = h.namespace, func(all bool) { _ = h.refresh(all) }
	return h.watcher.Start(s.lapsed)
}

// noteSharedInodes lists what the host can replace without the sandbox's seeing it. Of its shares, a single run
// is told only of the writable ones, since what it writes there is then lost.
func (s *sandbox) noteSharedInodes() {
	h := s.host
	for _, m := range s.view.Mounts {
		readsHost := m.Kind == view.Read || m.Kind == view.Cow && !s.store.copies
		if (m.Kind == view.Write || readsHost && s.store.lasting) && !s.view.IsInWritableShare(m) {
			h.inodes = append(h.inodes, sharedInode{Mount: m, id: identify(m.Source), rebindable: h.root >= 0 && s.isRebindable(m)})
		}
	}
	for _, dir := range h.heldDirs {
		if id := identify(dir); id.kind == unix.S_IFDIR { // or lockrun made it, for the mount
			h.inodes = append(h.inodes, sharedInode{Mount: view.Mount{Source: dir}, id: id})
		}
	}
}

// dirsHeldByMounts returns the host's directories that lie between the top of a refreshed overlay and a mount
// inside it. The mount keeps them in use, so no refresh shows one that the host has put in their place.
func (s *sandbox) dirsHeldByMounts(scratch *rootfs.Scratch) (dirs []string) {
	if len(scratch.Placeholders) == 0 && !s.store.lasting {
		return nil
	}
	bare := s.barePlaceholders(scratch)
	for _, m := range s.view.Mounts {
		share := s.view.Covering(filepath.Dir(m.Dest))
		if share == nil || bare[m.Dest] || scratch.Placeholders[share.Dest] == nil && !scratch.Overlays[share.Dest].Refreshed {
			continue
		}
		for dir := filepath.Dir(m.Dest); dir != share.Dest; dir = filepath.Dir(dir) {
			dirs = append(dirs, share.Source+dir[len(share.Dest):])
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(dirs)))
}

func (s *sandbox) isRebindable(share view.Mount) bool {
	isInside := func(m view.Mount) bool { return m.Dest != share.Dest && view.Within(m.Dest, share.Dest) }
	// Landlock's rule stays with the old inode, so a new one is writable only by the rule of a place around it.
	givesWrite := func(m view.Mount) bool {
		return (m.Kind == view.Private || m.Kind == view.Cow) && view.Within(share.Dest, m.Dest)
	}
	return (share.IsDir() || share.Mode&unix.S_IFMT == unix.S_IFREG) &&
		(share.Kind == view.Read || share.Kind == view.Write && (s.root != nil || slices.ContainsFunc(s.view.Mounts, givesWrite))) &&
		!slices.ContainsFunc(s.view.Mounts, isInside) && !slices.ContainsFunc(s.host.covers, func(c view.Cover) bool { return isInside(c.Mount) })
}

// replacedPaths shares afresh what the host has replaced, where that can be done, and returns the other such paths.
func (s *sandbox) replacedPaths() (stale []string) {
	h := s.host
	h.inodeMutex.Lock()
	defer h.inodeMutex.Unlock()
	for i, shared := range h.inodes {
		now := identify(shared.Source)
		switch {
		case now == shared.id && (!shared.rebindable || h.mountedAt(shared.Dest).Ino == now.inode): // a new file can have the old one's number
		case shared.rebindable && now.kind == shared.id.kind && s.rebind(shared) == nil:
			h.inodes[i].id = now
		case now != shared.id:
			stale = append(stale, shared.Source)
		}
	}
	return stale
}

// mountedAt returns the status of the mount at a path inside, or zeros if there is none.
func (h *liveHost) mountedAt(dest string) (stat unix.Statx_t) {
	fd, err := unix.Openat2(h.root, dest, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return stat
	}
	defer unix.Close(fd)
	if unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_INO|unix.STATX_MNT_ID, &stat) != nil || stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT == 0 {
		return unix.Statx_t{}
	}
	return stat
}

func (s *sandbox) rebind(shared sharedInode) error {
	h := s.host
	old := h.mountedAt(shared.Dest)
	if old.Mask != 0 && (old.Ino != shared.id.inode || unix.Mkdev(old.Dev_major, old.Dev_minor) != shared.id.device) {
		return unix.ESTALE // a command has moved another mount there, which may be a cover
	}
	if h.watcher != nil {
		defer h.watcher.Suspend()() // the path has no mount for a moment
	}
	return h.namespace.Rebind(s.mount(shared.Mount), int(old.Mnt_id))
}

// stop reports the last lapses, and lets go of the sandbox's mounts. It may be called again.
func (h *liveHost) stop() {
	if h.watcher != nil {
		h.watcher.Stop()
	}
	h.inodeMutex.Lock()
	defer h.inodeMutex.Unlock()
	h.overlayMutex.Lock()
	defer h.overlayMutex.Unlock()
	for _, overlay := range h.overlays {
		overlay.Close()
	}
	for _, fd := range []int{h.root, int(h.namespace)} {
		if fd >= 0 {
			unix.Close(fd)
		}
	}
	h.overlays, h.root, h.namespace = nil, -1, -1
}
