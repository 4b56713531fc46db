package rootfs

import (
	"path"
	"unsafe"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/nsexec"
)

// The steps in this file change the mounts of a sandbox that is running. So each tree has its flags before
// it is attached, and each path is taken to be changing under them.

// HiddenDirMode lets a hidden directory be crossed but not listed, so that something inside it can still be shared.
const HiddenDirMode = "mode=111"

// Hide plans to hide the file or directory that target holds.
func Hide(p *nsexec.Plan, target nsexec.Slot) {
	b := &Builder{plan: p, Spec: &specs.Spec{Linux: &specs.Linux{}}}
	p.If(p.Stat(target).Mode, unix.S_IFMT, unix.S_IFDIR, func() {
		b.mountOn(target, "hidden", "tmpfs", unix.MS_RDONLY|unix.MS_NOSUID|unix.MS_NODEV, []string{HiddenDirMode})
	}, func() {
		null := p.Open(nullDevice, unix.O_PATH).Result()
		p.RequireDevice(null, unix.S_IFCHR, 1, 3)
		b.bindOver(null, target, unix.MOUNT_ATTR_RDONLY|unix.MOUNT_ATTR_NODEV)
	})
}

// Protect plans to make the file or directory that target holds read-only.
func Protect(p *nsexec.Plan, target nsexec.Slot) {
	(&Builder{plan: p}).bindOver(target, target, unix.MOUNT_ATTR_RDONLY)
}

// Pin plans to make a mount of the directory or link that target holds, so that the sandbox cannot rename or remove it.
func Pin(p *nsexec.Plan, target nsexec.Slot) { (&Builder{plan: p}).bindOver(target, target, 0) }

func (b *Builder) bindOver(source, target nsexec.Slot, attributes uint64) {
	tree := b.cloneTree(source, "", true).Result()
	b.setAttr(tree, unix.MountAttr{Attr_set: attributes}, unix.AT_RECURSIVE)
	b.attach(tree, target)
}

// Rebind plans to make a bind mount again, in place of the one that has the id old, if that is not 0. The executor
// starts with the host's files in view, and enter plans its move into the sandbox's mount namespace.
func Rebind(p *nsexec.Plan, host Host, spec specs.Mount, old int, enter func()) error {
	b, m := &Builder{plan: p, Host: host, Options: Options{Scratch: &Scratch{}, SourcesHaveNoLinks: true}}, parseMount(spec)
	tree, err := b.sourceTree(m)
	if err != nil {
		return err
	}
	b.setFlags(tree, m)
	enter()
	parent, name := path.Split(m.Destination)
	dir := p.OpenWithoutLinks(parent).Result()
	openTarget := func() nsexec.Slot {
		how := unix.OpenHow{Flags: unix.O_PATH, Resolve: unix.RESOLVE_NO_SYMLINKS}
		return p.Call(unix.SYS_OPENAT2, dir, name, nsexec.Value(p, how), unsafe.Sizeof(how)).Result()
	}
	if old != 0 {
		p.Check(p.MountID(openTarget()), -1, old, unix.ESTALE)
		p.Call(unix.SYS_FCHDIR, dir)
		p.Call(unix.SYS_UMOUNT2, name, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
	}
	b.attach(tree, openTarget())
	return nil
}
