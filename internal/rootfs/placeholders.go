package rootfs

import (
	"maps"
	"path"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/nsexec"
)

// Placeholder is an entry in a layer that lies over a directory of the host. It hides whatever the
// host has at that path, now or later. Unlike a host file, the host cannot remove it and so detach a mount on it.
type Placeholder struct {
	// Path is relative to the directory.
	Path  string
	IsDir bool
	// LinkTarget makes it a symbolic link.
	LinkTarget string
}

// placeholderLayer is a layer that is being planned.
type placeholderLayer struct {
	path string
	// parents are the directories that it shares with the host's, each with a slash in front.
	parents []string
}

// makePlaceholders plans a new layer for the directory at lower.
func (b *Builder) makePlaceholders(lower string, placeholders []Placeholder) placeholderLayer {
	p, layer := b.plan, scratchStage+"/"+b.newScratchDir(0o755)
	parents := map[string]bool{}
	for _, placeholder := range placeholders {
		for dir := path.Dir("/" + placeholder.Path); dir != "/"; dir = path.Dir(dir) {
			parents[dir] = true
		}
	}
	dirs := slices.Sorted(maps.Keys(parents))
	for _, dir := range dirs {
		p.Call(unix.SYS_MKDIRAT, unix.AT_FDCWD, layer+dir, 0o755)
	}
	made := map[string]bool{"": true}
	for _, placeholder := range placeholders {
		switch name := layer + "/" + placeholder.Path; {
		case made[placeholder.Path] || parents["/"+placeholder.Path]:
		case placeholder.LinkTarget != "":
			p.Call(unix.SYS_SYMLINKAT, placeholder.LinkTarget, unix.AT_FDCWD, name)
		case placeholder.IsDir:
			p.Call(unix.SYS_MKDIRAT, unix.AT_FDCWD, name, 0)
		default: // no one can open a socket, and programs that walk a tree skip it
			p.Call(unix.SYS_MKNODAT, unix.AT_FDCWD, name, unix.S_IFSOCK, 0)
		}
		made[placeholder.Path] = true
	}
	// A merged directory has the attributes of its topmost layer. Children go first, while their parents are still accessible.
	slices.Reverse(dirs)
	for _, dir := range append(dirs, "") {
		b.copyAttributes(lower+dir, layer+dir)
	}
	return placeholderLayer{layer, dirs}
}

// copyAttributes gives a directory the mode and times of another, and its owner and group where the sandbox has those ids.
func (b *Builder) copyAttributes(from, to string) {
	var layout unix.Stat_t
	p, keep := b.plan, ^uint32(0)
	stat := nsexec.Value(p, layout)
	p.Call(unix.SYS_NEWFSTATAT, unix.AT_FDCWD, from+"/", stat, 0).Branch(func() {
		p.Call(unix.SYS_UTIMENSAT, unix.AT_FDCWD, to, stat+nsexec.Address(unsafe.Offsetof(layout.Atim)), 0) // Mtim follows it
		p.Call(unix.SYS_FCHOWNAT, unix.AT_FDCWD, to, stat.At(unsafe.Offsetof(layout.Uid)), keep, 0).Tolerate(unix.EINVAL)
		p.Call(unix.SYS_FCHOWNAT, unix.AT_FDCWD, to, keep, stat.At(unsafe.Offsetof(layout.Gid)), 0).Tolerate(unix.EINVAL)
		p.Call(unix.SYS_FCHMODAT, unix.AT_FDCWD, to, stat.At(unsafe.Offsetof(layout.Mode)))
	}, nil, unix.ENOENT, unix.ENOTDIR, unix.EACCES)
}

// treeWithPlaceholders is like [Builder.sourceTree], for a read-only bind mount that has placeholders. If the
// kernel cannot mount an overlay on that source, it returns the plain tree.
func (b *Builder) treeWithPlaceholders(m mount, placeholders []Placeholder) (nsexec.Slot, error) {
	p := b.plan
	lower, err := b.stage(m.Mount)
	if err != nil {
		return 0, err
	}
	layer := b.makePlaceholders(lower, placeholders)
	mounted, context := scratchStage+"/"+b.newScratchDir(0o755), p.NewSlot()
	p.Copy(-1, context)
	// xino keeps inode numbers stable when the overlay's cache is dropped.
	p.Call(unix.SYS_MOUNT, "overlay", mounted, "overlay", unix.MS_RDONLY, "userxattr,xino=on,lowerdir="+layer.path+":"+lower).Branch(
		func() { b.pickOverlay(mounted).Into(context) },
		func() { p.Call(unix.SYS_MOUNT, lower, mounted, 0, unix.MS_BIND|unix.MS_REC, 0) },
		unix.EINVAL, unix.ENODEV, unix.EPERM, unix.EACCES, unix.EOPNOTSUPP)
	b.sendOverlayCache(context, OverlayCache{ReadOnly: true, lower: m.Source}, layer)
	return b.cloneTree(unix.AT_FDCWD, mounted, true).Result(), nil
}
