package rootfs

import (
	"fmt"
	"math"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/nsexec"
)

var deviceKinds = map[string]int{"c": unix.S_IFCHR, "u": unix.S_IFCHR, "b": unix.S_IFBLK, "p": unix.S_IFIFO}

// defaultDevices are those that the runtime specification puts in every container.
var defaultDevices = []specs.LinuxDevice{
	{Path: nullDevice, Type: "c", Major: 1, Minor: 3},
	{Path: "/dev/zero", Type: "c", Major: 1, Minor: 5},
	{Path: "/dev/full", Type: "c", Major: 1, Minor: 7},
	{Path: "/dev/random", Type: "c", Major: 1, Minor: 8},
	{Path: "/dev/urandom", Type: "c", Major: 1, Minor: 9},
	{Path: "/dev/tty", Type: "c", Major: 5, Minor: 0},
}

func (b *Builder) populateDev() {
	configured := b.Spec.Linux.Devices
	defaults := slices.DeleteFunc(slices.Clone(defaultDevices), func(device specs.LinuxDevice) bool {
		return slices.ContainsFunc(configured, func(d specs.LinuxDevice) bool { return cleanInside(d.Path) == device.Path })
	})
	if !b.bindPrivateNodes(defaults) {
		for _, device := range defaults {
			b.addDevice(device)
		}
	}
	for _, device := range configured {
		if cleanInside(device.Path) != "/dev/ptmx" {
			b.addDevice(device)
		}
	}

	p := b.plan
	p.Doing("create the links in /dev")
	dev, _ := b.openParent("/dev/ptmx")
	// The image's own ptmx would open the host's ptys.
	p.Call(unix.SYS_UNLINKAT, dev, "ptmx", 0).Tolerate(unix.ENOENT)
	for _, link := range [][2]string{
		{"ptmx", "pts/ptmx"}, {"fd", "/proc/self/fd"},
		{"stdin", "/proc/self/fd/0"}, {"stdout", "/proc/self/fd/1"}, {"stderr", "/proc/self/fd/2"},
	} {
		p.Call(unix.SYS_SYMLINKAT, link[1], dev, link[0]).Tolerate(unix.EEXIST)
	}
	p.Close(dev)
}

func (b *Builder) addDevice(device specs.LinuxDevice) {
	p, kind := b.plan, deviceKinds[device.Type]
	p.Doing("create the device", device.Path)
	if b.InUserNamespace && kind != unix.S_IFIFO {
		b.bindDevice(device)
		return
	}
	mode := 0o666
	if device.FileMode != nil {
		mode = int(*device.FileMode & 0o7777)
	}
	dir, name := b.openParent(device.Path)
	number := unix.Mkdev(uint32(device.Major), uint32(device.Minor))
	if number > math.MaxUint32 { // mknod(2) would drop the high bits
		p.Fail(fmt.Errorf("the device number %d:%d is out of range", device.Major, device.Minor))
	}
	made := p.Call(unix.SYS_MKNODAT, dir, name, kind|mode, uint32(number))
	outcome := made.Result()
	made.Branch(func() {
		if device.UID != nil || device.GID != nil {
			p.Call(unix.SYS_FCHOWNAT, dir, name, idOrKeep(device.UID), idOrKeep(device.GID), unix.AT_SYMLINK_NOFOLLOW)
		}
	}, func() {
		p.If(outcome, -1, -int(unix.EPERM), func() { b.bindDevice(device) }, nil)
	}, unix.EEXIST, unix.EPERM)
	p.Close(dir)
}

// openNull opens the host's null device, and checks that it is one.
func (b *Builder) openNull() nsexec.Slot {
	null := b.plan.Open(nullDevice, unix.O_PATH).Result()
	b.plan.RequireDevice(null, unix.S_IFCHR, 1, 3)
	return null
}

func idOrKeep(id *uint32) uint32 {
	if id == nil {
		return ^uint32(0)
	}
	return *id
}

// bindDevice bind-mounts the host's device node.
func (b *Builder) bindDevice(device specs.LinuxDevice) {
	p := b.plan
	tree := b.cloneTree(unix.AT_FDCWD, device.Path, false).Result()
	p.RequireDevice(tree, deviceKinds[device.Type], int(device.Major), int(device.Minor))
	b.protectNode(tree)
	b.BindFile(tree, device.Path)
	p.Close(tree)
}

// protectNode keeps the container from changing the mode or owner of a host's node. A read-only mount does that
// and still allows reads and writes. But it also fails touch, so it is left out where the node's owner has no id
// in the user namespace, and nobody there can therefore act as the owner.
func (b *Builder) protectNode(tree nsexec.Slot) {
	const overflowUID = 65534
	p, protect := b.plan, func() { b.makeReadOnly(tree) }
	p.If(p.Stat(tree).UID, -1, overflowUID, func() {
		// That id stands for an unmapped owner, but can be a real one too. Only an owner may set just one of the times.
		times := nsexec.Value(p, [2]unix.Timespec{{Nsec: unix.UTIME_NOW}, {Nsec: unix.UTIME_OMIT}})
		asOwner := p.Call(unix.SYS_UTIMENSAT, tree, "", times, unix.AT_EMPTY_PATH).Tolerate(unix.EPERM, unix.EACCES, unix.EROFS, unix.EOVERFLOW).Result()
		p.If(asOwner, -1, -int(unix.EPERM), nil, protect)
	}, protect)
}

// BindFile mounts a detached file on a path in the root. It does not follow a link in the last component.
func (b *Builder) BindFile(tree nsexec.Slot, inside string) {
	target := b.plan.OpenIn(b.root, inside, nsexec.CreateFile, unix.O_NOFOLLOW).Result()
	b.attach(tree, target)
	b.plan.Close(target)
}

func (b *Builder) symlink(target, inside string) {
	b.plan.Doing("create the link", inside)
	dir, name := b.openParent(inside)
	b.plan.Call(unix.SYS_SYMLINKAT, target, dir, name).Tolerate(unix.EEXIST)
	b.plan.Close(dir)
}
