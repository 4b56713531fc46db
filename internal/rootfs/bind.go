package rootfs

import (
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/nsexec"
)

const nullDevice = "/dev/null"

func (b *Builder) bind(m mount) error {
	p := b.plan
	tree, err := b.treeToBind(m)
	if err != nil {
		return err
	}
	if m.Source == nullDevice {
		p.RequireDevice(tree, unix.S_IFCHR, 1, 3)
	} else if m.Source == HidingDevice && b.Options.Scratch != nil {
		requireHidingDevice(p, tree)
	}
	target := p.NewSlot()
	p.If(p.Stat(tree).Mode, unix.S_IFMT, unix.S_IFDIR,
		func() { b.openTarget(m, nsexec.CreateDirectory, target) },
		func() { b.openTarget(m, nsexec.CreateFile, target) })
	b.attach(tree, target)
	b.setFlags(tree, m)
	b.recordMount(m.Destination, tree)
	p.Close(tree, target)
	return nil
}

func (b *Builder) treeToBind(m mount) (nsexec.Slot, error) {
	if scratch := b.Options.Scratch; scratch != nil && len(scratch.Placeholders[m.Destination]) > 0 {
		return b.treeWithPlaceholders(m, scratch.Placeholders[m.Destination])
	}
	return b.sourceTree(m)
}

// sourceTree returns a detached copy of a bind mount's source, id-mapped if the mount asks.
func (b *Builder) sourceTree(m mount) (nsexec.Slot, error) {
	p := b.plan
	// A source inside the root may be an earlier mount of this container, so the plan must run before Go opens it.
	inRoot := b.Options.Scratch == nil && within(m.Source, b.Spec.Root.Path)
	if inRoot && b.InUserNamespace {
		if err := p.Run(); err != nil {
			return 0, err
		}
	}
	switch {
	case !m.idmap:
		return b.cloneSource(m.Source, m.has(unix.MS_REC)).Result(), nil
	case inRoot:
		tree := b.cloneSource(m.Source, m.has(unix.MS_REC)).Keep()
		p.FetchFile(tree, func(fd int) error {
			defer unix.Close(fd)
			return b.Host.Idmap(fd, m.Mount, m.idmapAll)
		})
		return tree, p.Run()
	}
	fd, err := b.Host.IdmappedTree(m.Mount, m.has(unix.MS_REC), m.idmapAll)
	if err != nil {
		return 0, mountError(m, "%w", err)
	}
	return p.Give(fd), nil
}

// clearUnnamedFlags clears the flags that a mount does not name. It leaves those that a user namespace has
// locked or the kernel cannot change, and leaves the atime setting unless the mount names one.
func (b *Builder) clearUnnamedFlags(mounted nsexec.Slot, named uintptr) {
	clearing := func(bits uint64) nsexec.Step { return b.changeAttr(mounted, unix.MountAttr{Attr_clr: bits}, 0) }
	if named&atimeFlags == 0 {
		named |= unix.MS_NODIRATIME
	}
	unnamed := flagSet{clear: attributeFlags &^ atimeFlags &^ named}.attr().Attr_clr
	clearing(unnamed).Branch(nil, func() {
		for _, a := range attributes {
			if unnamed&a.attribute != 0 {
				clearing(a.attribute).Tolerate(unix.EPERM, unix.EINVAL)
			}
		}
	}, unix.EPERM, unix.EINVAL)
}

// cloneSource makes a detached copy of a path of the host.
func (b *Builder) cloneSource(source string, recursive bool) nsexec.Step {
	fd := b.Host.OpenSource(source)
	var opened nsexec.Slot
	switch {
	case fd >= 0:
		opened = b.plan.Give(fd)
	case b.Options.SourcesHaveNoLinks:
		opened = b.plan.OpenWithoutLinks(source).Result()
	default:
		return b.cloneTree(unix.AT_FDCWD, source, recursive)
	}
	defer b.plan.Close(opened)
	return b.cloneTree(opened, "", recursive)
}

// bindRoot makes the spec's root path a mount of its own, as pivot_root needs.
func (b *Builder) bindRoot() {
	p, path := b.plan, b.Spec.Root.Path
	p.Doing("mount the root filesystem", path)
	var dir nsexec.Slot
	if fd := b.Host.OpenSource(path); fd >= 0 {
		dir = p.Give(fd)
	} else {
		dir = p.Open(path, unix.O_PATH|unix.O_DIRECTORY).Result()
	}
	b.root = b.cloneTree(dir, "", true).Keep()
	b.attach(b.root, dir)
	p.Close(dir)
}
