package rootfs

import (
	"errors"
	"path"

	"golang.org/x/sys/unix"
)

// isolateMounts keeps later mounts from propagating to the host, except through mounts that ask for it.
func (b *Builder) isolateMounts() {
	if !b.OwnMountNamespace {
		return
	}
	p := b.plan
	p.Doing("detach the mount table from the host's")
	switch propagation := propagations[b.Spec.Linux.RootfsPropagation]; {
	case propagation&unix.MS_SHARED != 0:
		b.makeParentPrivate(b.Spec.Root.Path)
	case propagation&unix.MS_PRIVATE != 0:
		p.Call(unix.SYS_MOUNT, 0, "/", 0, unix.MS_PRIVATE|unix.MS_REC, 0)
	default:
		p.Call(unix.SYS_MOUNT, 0, "/", 0, unix.MS_SLAVE|unix.MS_REC, 0)
	}
}

// makeParentPrivate makes the mount that contains dir private. It tries each ancestor, because only a mount point accepts the call.
func (b *Builder) makeParentPrivate(dir string) {
	step := b.plan.Call(unix.SYS_MOUNT, 0, dir, 0, unix.MS_PRIVATE, 0)
	if dir != "/" {
		step.Branch(nil, func() { b.makeParentPrivate(path.Dir(dir)) }, unix.EINVAL)
	}
}

func (b *Builder) switchRoot() {
	p := b.plan
	switch {
	case !b.OwnMountNamespace:
		p.Doing("chroot")
		p.Call(unix.SYS_FCHDIR, b.root)
		p.Call(unix.SYS_CHROOT, ".")
	case b.Options.NoPivot:
		b.moveRoot()
	default:
		b.pivotRoot()
	}
	p.Call(unix.SYS_CHDIR, "/")
	if propagation := propagations[b.Spec.Linux.RootfsPropagation]; propagation&^(unix.MS_PRIVATE|unix.MS_REC) != 0 {
		p.Doing("set the root filesystem's propagation")
		b.setPropagation(b.root, propagation)
	}
}

// ErrPivotRoot matches, through [errors.Is], a failure of pivot_root.
var ErrPivotRoot = errors.New("pivot_root failed")

// pivotRoot stacks the old root on the new one and detaches it, which needs no directory for it.
func (b *Builder) pivotRoot() {
	p := b.plan
	p.DoingAs(ErrPivotRoot, "pivot_root")
	old := p.Open("/", unix.O_PATH).Result()
	p.Call(unix.SYS_FCHDIR, b.root)
	p.Call(unix.SYS_PIVOT_ROOT, ".", ".")
	p.Doing("detach the host's root")
	if propagations[b.Spec.Linux.RootfsPropagation]&unix.MS_SHARED != 0 {
		b.setPropagation(old, unix.MS_SLAVE|unix.MS_REC) // or the unmount would reach the host
	}
	p.Call(unix.SYS_FCHDIR, old)
	p.Call(unix.SYS_UMOUNT2, ".", unix.MNT_DETACH)
	p.Close(old)
}

// moveRoot leaves the host's mounts in the table. A whole procfs or sysfs among them would let a
// nested user namespace mount an unmasked one, so those are unmounted first.
func (b *Builder) moveRoot() {
	p := b.plan
	p.Doing("unmount the host's proc and sysfs")
	mounts, err := new(MountTable).Mounts()
	if err != nil {
		p.Fail(err)
	}
	for _, mounted := range mounts {
		if mounted.FSType != "proc" && mounted.FSType != "sysfs" || mounted.Root != "/" || within(mounted.Mountpoint, b.Spec.Root.Path) {
			continue
		}
		p.Call(unix.SYS_MOUNT, 0, mounted.Mountpoint, 0, unix.MS_SLAVE|unix.MS_REC, 0).Branch(func() {
			p.Call(unix.SYS_UMOUNT2, mounted.Mountpoint, unix.MNT_DETACH).Branch(nil, func() {
				p.Call(unix.SYS_MOUNT, "tmpfs", mounted.Mountpoint, "tmpfs", 0, 0) // locked, so cover it
			}, unix.EINVAL, unix.EPERM)
		}, nil, unix.ENOENT, unix.EINVAL)
	}
	p.Doing("move the root filesystem to /")
	p.Call(unix.SYS_FCHDIR, b.root)
	p.Call(unix.SYS_MOUNT, ".", "/", 0, unix.MS_MOVE, 0)
	p.Call(unix.SYS_CHROOT, ".")
}
