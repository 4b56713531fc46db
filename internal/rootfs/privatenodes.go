package rootfs

import (
	"errors"
	"os"
	"path"
	"slices"

	"github.com/moby/sys/userns"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/nsexec"
)

// bindPrivateNodes serves a user namespace that includes the host's root. It cannot make device nodes, and it owns
// the host's, which it could therefore have only read-only. So lockrun makes nodes for it, and reports whether it did.
func (b *Builder) bindPrivateNodes(devices []specs.LinuxDevice) bool {
	mapsRoot := slices.ContainsFunc(b.Spec.Linux.UIDMappings, func(m specs.LinuxIDMapping) bool { return m.HostID == 0 })
	if !b.InUserNamespace || !mapsRoot || os.Geteuid() != 0 || userns.RunningInUserNS() {
		return false
	}
	fd, err := MakeNodes(devices, b.Spec.Linux.MountLabel)
	if err != nil {
		return false
	}
	p := b.plan
	p.Doing("create the devices")
	nodes := p.Give(fd)
	dev := p.OpenIn(b.root, "/dev", nsexec.CreateDirectory, 0).Result()
	b.attach(nodes, dev) // before Linux 6.15, nothing can be cloned from a detached mount
	trees := make([]nsexec.Slot, len(devices))
	for i, device := range devices {
		trees[i] = b.cloneTree(nodes, path.Base(device.Path), false).Result()
	}
	p.Call(unix.SYS_FCHDIR, nodes)
	p.Call(unix.SYS_UMOUNT2, ".", unix.MNT_DETACH)
	p.Call(unix.SYS_FCHDIR, b.root)
	for i, device := range devices {
		p.Doing("create the device", device.Path)
		b.BindFile(trees[i], device.Path)
	}
	p.Close(append(trees, nodes, dev)...)
	return true
}

// MakeNodes returns a detached tmpfs with a node for each device, under its base name, that everyone may use.
func MakeNodes(devices []specs.LinuxDevice, label string) (int, error) {
	context, err := unix.Fsopen("tmpfs", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return -1, err
	}
	defer unix.Close(context)
	if label != "" {
		err = unix.FsconfigSetString(context, "context", label)
	}
	if err := errors.Join(err, unix.FsconfigCreate(context)); err != nil {
		return -1, err
	}
	dir, err := unix.Fsmount(context, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NOEXEC)
	if err != nil {
		return -1, err
	}
	for _, device := range devices {
		name, number := path.Base(device.Path), unix.Mkdev(uint32(device.Major), uint32(device.Minor))
		if err := errors.Join(unix.Mknodat(dir, name, uint32(deviceKinds[device.Type]), int(number)), unix.Fchmodat(dir, name, 0o666, 0)); err != nil {
			unix.Close(dir)
			return -1, err
		}
	}
	return dir, nil
}
