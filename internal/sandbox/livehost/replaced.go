package livehost

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/sandbox/view"
)

// sharedInode is a path of the host's that the sandbox has by its inode, as a mount and a Landlock rule do.
// The sandbox does not see a file that the host puts in its place.
type sharedInode struct {
	view.Mount
	id fileID
	// rebindable is set if a new mount is all that it takes to share such a file.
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

func (f *Follower) noteSharedInodes(isFollowed func(view.Mount) bool) {
	for _, m := range f.view.Mounts {
		if isFollowed(m) && !f.view.IsInWritableShare(m) {
			f.inodes = append(f.inodes, sharedInode{Mount: m, id: identify(m.Source), rebindable: f.isRebindable(m)})
		}
	}
	for _, dir := range f.mounts.BusyDirs {
		if id := identify(dir); id.kind == unix.S_IFDIR { // otherwise lockrun made it, for the mount
			f.inodes = append(f.inodes, sharedInode{Mount: view.Mount{Source: dir}, id: id})
		}
	}
}

func (f *Follower) isRebindable(share view.Mount) bool {
	if f.mounts.Spec == nil || !share.IsDir() && share.Mode&unix.S_IFMT != unix.S_IFREG {
		return false
	}
	isInside := func(m view.Mount) bool { return m.Dest != share.Dest && hostpath.Within(m.Dest, share.Dest) }
	if slices.ContainsFunc(f.view.Mounts, isInside) || slices.ContainsFunc(f.mounts.Covers, func(c view.Cover) bool { return isInside(c.Mount) }) {
		return false
	}
	// Landlock's rule stays with the old inode, so a new one is writable only by the rule of a directory above it.
	givesWrite := func(m view.Mount) bool {
		return (m.Kind == view.Private || m.Kind == view.Cow) && hostpath.Within(share.Dest, m.Dest)
	}
	return share.Kind == view.Read || share.Kind == view.Write && (f.mounts.HasOwnRoot || slices.ContainsFunc(f.view.Mounts, givesWrite))
}

// ReplacedPaths shares afresh what the host has replaced, where that can be done, and returns the other such paths.
func (f *Follower) ReplacedPaths() (stale []string) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	for i, shared := range f.inodes {
		now := identify(shared.Source)
		switch {
		case now == shared.id && (!shared.rebindable || f.mountedAt(shared.Dest).Ino == now.inode): // a new file can have the old one's number
		case shared.rebindable && now.kind == shared.id.kind && f.rebind(shared) == nil:
			f.inodes[i].id = now
		case now != shared.id:
			stale = append(stale, shared.Source)
		}
	}
	return stale
}

// mountedAt returns the status of the mount at a path inside, or zeros if there is none.
func (f *Follower) mountedAt(dest string) (stat unix.Statx_t) {
	fd, err := f.openInside(dest, unix.RESOLVE_NO_SYMLINKS)
	if err != nil {
		return stat
	}
	defer unix.Close(fd)
	if unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_INO|unix.STATX_MNT_ID, &stat) != nil || stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT == 0 {
		return unix.Statx_t{}
	}
	return stat
}

func (f *Follower) rebind(shared sharedInode) error {
	old := f.mountedAt(shared.Dest)
	if old.Mask != 0 && (old.Ino != shared.id.inode || unix.Mkdev(old.Dev_major, old.Dev_minor) != shared.id.device) {
		return unix.ESTALE // a command has moved another mount there, which may be a cover
	}
	if f.covers != nil {
		defer f.covers.Suspend()() // the path has no mount for a moment
	}
	return f.namespace.Rebind(f.mounts.Spec(shared.Mount), int(old.Mnt_id))
}
