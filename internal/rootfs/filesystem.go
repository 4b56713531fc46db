package rootfs

import (
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/nsexec"
)

// mountFilesystem mounts a new filesystem, such as proc or tmpfs.
func (b *Builder) mountFilesystem(m mount) error {
	p := b.plan
	if m.has(unix.MS_RDONLY) && !m.has(unix.MS_REMOUNT) && (m.Type == "tmpfs" || m.Destination == "/dev") {
		m.flags.set &^= unix.MS_RDONLY
		b.readOnlyLater = append(b.readOnlyLater, m.Destination)
	}
	// A tmpfs takes the mode of the directory that it covers, unless it names one.
	inheritsMode := m.Type == "tmpfs" && !m.has(unix.MS_REMOUNT) &&
		!slices.ContainsFunc(m.data, func(option string) bool { return strings.HasPrefix(option, "mode=") })
	target, existed := p.Cell(), p.Cell()
	if inheritsMode {
		probe := p.OpenIn(b.root, m.Destination, nsexec.CreateNothing, 0)
		probe.Branch(func() { p.Close(probe.Result()); p.Copy(1, existed) }, nil, unix.ENOENT)
	}
	b.openTarget(m, nsexec.CreateDirectory, target)
	p.Doing("mount", m.Source, "on", m.Destination, "as type", strconv.Quote(m.Type), "with the options", strconv.Quote(strings.Join(m.data, ",")))
	b.mountOn(target, m.Source, m.Type, m.flags.set, m.data)

	m.flags = flagSet{}
	if inheritsMode || m.copyUp || m.recursive != (flagSet{}) || len(m.propagation) > 0 {
		mounted := p.OpenIn(b.root, m.Destination, nsexec.CreateNothing, 0).Result()
		if inheritsMode {
			p.If(existed, -1, 1, func() { p.Call(unix.SYS_FCHMODAT, mounted, ".", p.Stat(target).Mode) }, nil)
		}
		if m.copyUp {
			return b.copyUp(m, target, mounted)
		}
		b.setFlags(mounted, m)
		p.Close(mounted)
	}
	p.Close(target)
	return nil
}

// mountOn calls mount(2) on an open directory. Going through the working directory needs no procfs.
func (b *Builder) mountOn(dir nsexec.Slot, source, fsType string, flags uintptr, data []string) nsexec.Step {
	if label := b.Spec.Linux.MountLabel; label != "" && (fsType == "tmpfs" || fsType == "devpts") {
		data = append(slices.Clip(data), `context="`+label+`"`)
	}
	b.plan.Call(unix.SYS_FCHDIR, dir)
	return b.plan.Call(unix.SYS_MOUNT, source, ".", fsType, flags, strings.Join(data, ","))
}
