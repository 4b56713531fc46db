package rootfs

import (
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/nsexec"
)

// ifPresent plans the steps of then for a path that the root may lack.
func (b *Builder) ifPresent(inside string, then func(target nsexec.Slot)) {
	open := b.plan.OpenIn(b.root, inside, nsexec.CreateNothing, 0)
	open.Branch(func() {
		target := open.Result()
		then(target)
		b.plan.Close(target)
	}, nil, unix.ENOENT, unix.ENOTDIR)
}

func (b *Builder) bindReadOnly(inside string) {
	b.plan.Doing("make", inside, "read-only")
	b.ifPresent(inside, func(target nsexec.Slot) {
		tree := b.cloneTree(target, "", true).Result()
		b.setAttr(tree, unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}, unix.AT_RECURSIVE)
		b.attach(tree, target)
		b.plan.Close(tree)
	})
}

// mask covers each directory with an empty tmpfs, and each file with the null device.
func (b *Builder) mask(paths []string) {
	if len(paths) == 0 {
		return
	}
	p := b.plan
	p.Doing("open", nullDevice, "to mask paths with")
	null := p.Open(nullDevice, unix.O_PATH).Result()
	p.RequireDevice(null, unix.S_IFCHR, 1, 3)
	// The first directory's tmpfs serves the others: a bind costs less than a filesystem.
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
				tree := b.cloneTree(source, "", false).Result()
				b.setAttr(tree, unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}, 0)
				b.attach(tree, target)
				p.Close(tree)
			}
			p.If(p.Stat(target).Mode, unix.S_IFMT, unix.S_IFDIR, func() {
				p.If(empty, -1, 0, func() {
					b.mountOn(target, "tmpfs", "tmpfs", unix.MS_RDONLY, []string{"nr_blocks=1", "nr_inodes=2"})
					p.OpenIn(b.root, inside, nsexec.CreateNothing, 0).Into(empty)
					p.Check(p.FilesystemType(empty), -1, unix.TMPFS_MAGIC, unix.EXDEV)
				}, func() { cover(empty) })
			}, func() { cover(null) })
		})
	}
	p.If(empty, -1, 0, nil, func() { p.Close(empty) })
	p.Close(null)
}
