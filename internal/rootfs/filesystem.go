package rootfs

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/nsexec"
)

// ErrProcMount matches, through [errors.Is], a failure to mount a procfs.
var ErrProcMount = errors.New("proc cannot be mounted")

// mountFilesystem mounts a new filesystem, such as proc or tmpfs.
func (b *Builder) mountFilesystem(m mount) error {
	p := b.plan
	if m.has(unix.MS_RDONLY) && !m.has(unix.MS_REMOUNT) && (m.Type == "tmpfs" || m.Destination == "/dev") {
		m.flags.set &^= unix.MS_RDONLY
		b.readOnlyLater = append(b.readOnlyLater, m.Destination)
	}
	isNewTmpfs := m.Type == "tmpfs" && !m.has(unix.MS_REMOUNT)
	if isNewTmpfs {
		if err := b.inheritMode(&m); err != nil {
			return err
		}
	}
	target := p.NewSlot()
	b.openTarget(m, nsexec.CreateDirectory, target)
	var kind error
	if m.Type == "proc" {
		kind = ErrProcMount
	}
	p.DoingAs(kind, "mount", m.Source, "on", m.Destination, "as type", strconv.Quote(m.Type), "with the options", strconv.Quote(strings.Join(m.data, ",")))
	if isNewTmpfs {
		b.mountTmpfsOn(target, m.Source, m.flags.set, m.data)
	} else {
		b.mountOn(target, m.Source, m.Type, m.flags.set, m.data)
	}
	if m.Type == "mqueue" {
		b.labelMountRoot(m.Destination)
	}

	m.flags = flagSet{}
	if m.copyUp || m.recursive != (flagSet{}) || len(m.propagation) > 0 {
		mounted := b.openExisting(m.Destination).Result()
		if m.copyUp {
			return b.copyUp(m, target, mounted)
		}
		b.setFlags(mounted, m)
		p.Close(mounted)
	}
	p.Close(target)
	return nil
}

// inheritMode gives a tmpfs without a mode option the mode of the directory that it covers, if that exists.
func (b *Builder) inheritMode(m *mount) error {
	if slices.ContainsFunc(m.data, func(option string) bool { return strings.HasPrefix(option, "mode=") }) {
		return nil
	}
	p, mode := b.plan, 0
	slot := p.NewSlot()
	b.ifPresent(m.Destination, func(covered nsexec.Slot) { p.Copy(p.Stat(covered).Mode, slot) })
	p.FetchValue(slot, &mode)
	err := p.Run()
	if mode != 0 {
		m.data = append(m.data, "mode="+strconv.FormatInt(int64(mode&0o7777), 8))
	}
	return err
}

// mountOn calls mount(2) on an open directory. Going through the working directory needs no procfs.
func (b *Builder) mountOn(dir nsexec.Slot, source, fsType string, flags uintptr, data []string) nsexec.Step {
	data = withMountLabel(data, fsType, b.Spec.Linux.MountLabel)
	b.plan.Call(unix.SYS_FCHDIR, dir)
	return b.plan.Call(unix.SYS_MOUNT, source, ".", fsType, flags, strings.Join(data, ","))
}
