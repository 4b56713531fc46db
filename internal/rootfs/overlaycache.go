package rootfs

import (
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/nsexec"
)

// OverlayCache is an overlay's memory of the names in its lower layers. The kernel does not notice when
// the host replaces or adds a file there, and goes on showing the old one, or none.
type OverlayCache struct {
	// context is from fspick(2).
	context int
	// ReadOnly is set for an overlay that has no upper layer.
	ReadOnly bool
}

// Drop makes the overlay look each name up afresh, except those of files that are in use.
// Only one call may run at a time.
func (c OverlayCache) Drop() error {
	if c.ReadOnly {
		if err := unix.FsconfigSetFlag(c.context, "ro"); err != nil {
			return err
		}
	}
	return unix.FsconfigReconfigure(c.context) // any remount drops the cache
}

// Close lets the overlay be unmounted.
func (c OverlayCache) Close() { unix.Close(c.context) }

// pickOverlay must be given only an overlay that the plan has mounted itself: lockrun, which may be
// root, will remount it.
func (b *Builder) pickOverlay(mounted string) nsexec.Step {
	return b.plan.Call(unix.SYS_FSPICK, unix.AT_FDCWD, mounted, unix.FSPICK_CLOEXEC)
}

// sendOverlayCache hands over the result of [Builder.pickOverlay], unless the cell holds -1.
func (b *Builder) sendOverlayCache(context nsexec.Slot, readOnly bool) {
	receive := b.Options.Scratch.OverlayMounted
	b.plan.FetchFileIfAny(context, func(fd int) error {
		receive(OverlayCache{context: fd, ReadOnly: readOnly})
		return nil
	})
	b.plan.Call(unix.SYS_CLOSE, context).Tolerate(unix.EBADF)
}
