package rootfs

import (
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/nsexec"
)

// ifPresent runs the steps from then if a path exists in the root.
func (b *Builder) ifPresent(inside string, then func(target nsexec.Slot)) {
	open := b.openExisting(inside)
	open.Branch(func() {
		target := open.Result()
		then(target)
		b.plan.Close(target)
	}, nil, unix.ENOENT, unix.ENOTDIR)
}

func (b *Builder) bindReadOnly(inside string) {
	b.plan.Doing("make", inside, "read-only")
	b.ifPresent(inside, func(target nsexec.Slot) {
		b.attachWith(b.cloneTree(target, "", true).Result(), target, unix.MOUNT_ATTR_RDONLY)
	})
}

// mask covers each directory with an empty tmpfs, and each file with the null device.
func (b *Builder) mask(paths []string) {
	if len(paths) == 0 {
		return
	}
	p := b.plan
	p.Doing("open", nullDevice, "to mask paths with")
	null := b.openNull()
	// The first directory's tmpfs is reused for the others, because a bind mount is cheaper than a new filesystem.
	empty := p.NewSlot()
	masked := map[string]bool{}
	for _, inside := range paths {
		if masked[inside] {
			continue
		}
		masked[inside] = true
		p.Doing("mask", inside)
		b.ifPresent(inside, func(target nsexec.Slot) {
			cover := func(source nsexec.Slot) {
				b.attachWith(b.cloneTree(source, "", false).Result(), target, unix.MOUNT_ATTR_RDONLY)
			}
			p.If(p.Stat(target).Mode, unix.S_IFMT, unix.S_IFDIR, func() {
				p.If(empty, -1, 0, func() {
					b.mountTmpfsOn(target, "tmpfs", unix.MS_RDONLY, []string{"nr_blocks=1", "nr_inodes=2"})
					b.openExisting(inside).Into(empty)
					p.Check(p.FilesystemType(empty), -1, unix.TMPFS_MAGIC, unix.EXDEV)
				}, func() { cover(empty) })
			}, func() { cover(null) })
		})
	}
	p.If(empty, -1, 0, nil, func() { p.Close(empty) })
	p.Close(null)
}
