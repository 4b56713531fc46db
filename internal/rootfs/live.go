package rootfs

import (
	"path"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/nsexec"
)

// The steps in this file change the mounts of a sandbox that is running. So each tree gets its flags before
// it is attached, and any path may change between two steps.

// HiddenDirMode lets a hidden directory be traversed but not listed, so that something inside it can still be shared.
const HiddenDirMode = "mode=111"

// HidingDevice is mounted on a hidden file, where nodev keeps it from being opened. With /dev/null, a program
// that watches the file would get an event whenever anything on the host wrote there.
const HidingDevice = "/dev/full"

func requireHidingDevice(p *nsexec.Plan, file nsexec.Slot) { p.RequireDevice(file, unix.S_IFCHR, 1, 7) }

// Hide plans to hide the file or directory that target holds.
func Hide(p *nsexec.Plan, target nsexec.Slot) {
	b := &Builder{plan: p, Spec: &specs.Spec{Linux: &specs.Linux{}}}
	p.If(p.Stat(target).Mode, unix.S_IFMT, unix.S_IFDIR, func() {
		b.mountTmpfsOn(target, "hidden", unix.MS_RDONLY|unix.MS_NOSUID|unix.MS_NODEV, []string{HiddenDirMode})
	}, func() {
		device := p.Open(HidingDevice, unix.O_PATH).Result()
		requireHidingDevice(p, device)
		b.bindOver(device, target, unix.MOUNT_ATTR_RDONLY|unix.MOUNT_ATTR_NODEV)
	})
}

// Protect plans to make the file or directory that target holds read-only.
func Protect(p *nsexec.Plan, target nsexec.Slot) {
	(&Builder{plan: p}).bindOver(target, target, unix.MOUNT_ATTR_RDONLY)
}

// Pin plans to bind-mount the directory or link that target holds onto itself, so that the sandbox cannot rename or remove it.
func Pin(p *nsexec.Plan, target nsexec.Slot) { (&Builder{plan: p}).bindOver(target, target, 0) }

// BindLink plans to mount the symbolic link at a path of the sandbox on the file that target holds.
func BindLink(p *nsexec.Plan, link string, target nsexec.Slot) {
	(&Builder{plan: p}).bindOver(p.Openat2(unix.AT_FDCWD, link, unix.O_PATH|unix.O_NOFOLLOW, unix.RESOLVE_NO_SYMLINKS).Result(), target, 0)
}

func (b *Builder) bindOver(source, target nsexec.Slot, attributes uint64) {
	b.attachWith(b.cloneTree(source, "", true).Result(), target, attributes)
}

// Rebind plans to make a bind mount again. If old is not 0, the mount with that id is unmounted first. The executor
// starts where it can see the host's files, and enter plans its move into the sandbox's mount namespace.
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
	openTarget := func() nsexec.Slot { return p.Openat2(dir, name, unix.O_PATH, unix.RESOLVE_NO_SYMLINKS).Result() }
	if old != 0 {
		p.Check(p.MountID(openTarget()), -1, old, unix.ESTALE)
		p.Call(unix.SYS_FCHDIR, dir)
		p.Call(unix.SYS_UMOUNT2, name, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
	}
	b.attach(tree, openTarget())
	return nil
}
