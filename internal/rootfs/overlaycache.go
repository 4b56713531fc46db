package rootfs

import (
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/nsexec"
)

// OverlayCache is the kernel's cache of the names in an overlay's lower layers. The kernel does not notice when
// the host replaces or adds a file there, and keeps showing the old one, or none.
type OverlayCache struct {
	// context is from fspick(2).
	context int
	// ReadOnly is set for an overlay that has no upper layer.
	ReadOnly bool
	// placeholders is a descriptor of the layer of placeholders, or -1. parents are the directories in that layer.
	// Each takes its mode and times from the same path beneath lower, on the host.
	placeholders int
	parents      []string
	lower        string
}

// Drop makes the overlay look each name up again, except those of files that are in use.
// Only one call may run at a time.
func (c OverlayCache) Drop() error {
	for _, dir := range c.parents {
		var stat unix.Stat_t
		if unix.Lstat(c.lower+dir, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFDIR { // these fail for another user's directory
			_ = unix.Fchmodat(c.placeholders, dir[1:], stat.Mode&0o7777, 0)
			_ = unix.UtimesNanoAt(c.placeholders, dir[1:], []unix.Timespec{stat.Atim, stat.Mtim}, 0)
		}
	}
	if c.ReadOnly {
		if err := unix.FsconfigSetFlag(c.context, "ro"); err != nil {
			return err
		}
	}
	return unix.FsconfigReconfigure(c.context) // any remount drops the cache
}

// Close lets the overlay be unmounted.
func (c OverlayCache) Close() {
	unix.Close(c.context)
	unix.Close(c.placeholders)
}

// pickOverlay must be given only an overlay that the plan has mounted itself: lockrun, which may be
// root, will remount it.
func (b *Builder) pickOverlay(mounted string) nsexec.Step {
	return b.plan.Call(unix.SYS_FSPICK, unix.AT_FDCWD, mounted, unix.FSPICK_CLOEXEC)
}

// sendOverlayCache completes a cache with the result of [Builder.pickOverlay] and hands it over, unless the slot holds -1.
func (b *Builder) sendOverlayCache(context nsexec.Slot, cache OverlayCache, layer placeholderLayer) {
	p, receive := b.plan, b.Options.Scratch.OverlayMounted
	cache.placeholders, cache.parents = -1, layer.parents
	dir := p.NewSlot()
	if p.Copy(-1, dir); len(layer.parents) > 0 {
		p.If(context, -1, -1, nil, func() { p.Open(layer.path, unix.O_PATH).Into(dir) })
	}
	p.FetchFileIfAny(dir, func(fd int) error {
		cache.placeholders = fd
		return nil
	})
	p.FetchFileIfAny(context, func(fd int) error {
		cache.context = fd
		receive(cache)
		return nil
	})
	p.Call(unix.SYS_CLOSE, dir).Tolerate(unix.EBADF)
	p.Call(unix.SYS_CLOSE, context).Tolerate(unix.EBADF)
}
