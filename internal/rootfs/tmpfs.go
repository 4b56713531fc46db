package rootfs

import (
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/nsexec"
)

// mountTmpfsOn is [Builder.mountOn] for a new tmpfs. It can also cover a directory that the executor may not enter,
// such as another user's private one.
func (b *Builder) mountTmpfsOn(dir nsexec.Slot, source string, flags uintptr, data []string) {
	options := strings.Join(withMountLabel(data, "tmpfs", b.Spec.Linux.MountLabel), ",")
	b.plan.Call(unix.SYS_FCHDIR, dir).Branch(func() {
		b.plan.Call(unix.SYS_MOUNT, source, ".", "tmpfs", flags, options)
	}, func() {
		detached := b.detachedTmpfs(source, flags, options)
		b.attach(detached, dir)
		b.plan.Close(detached)
	}, unix.EACCES)
}

// detachedTmpfs takes a system call for each option, so it is not the usual way.
func (b *Builder) detachedTmpfs(source string, flags uintptr, options string) nsexec.Slot {
	p := b.plan
	context := p.Call(unix.SYS_FSOPEN, "tmpfs", unix.FSOPEN_CLOEXEC).Result()
	if flags&unix.MS_RDONLY != 0 {
		options += ",ro"
	}
	for _, option := range append(splitOptions(options), "source="+source) {
		if key, value, hasValue := strings.Cut(option, "="); hasValue {
			p.Call(unix.SYS_FSCONFIG, context, unix.FSCONFIG_SET_STRING, key, strings.Trim(value, `"`), 0)
		} else {
			p.Call(unix.SYS_FSCONFIG, context, unix.FSCONFIG_SET_FLAG, key, 0, 0)
		}
	}
	p.Call(unix.SYS_FSCONFIG, context, unix.FSCONFIG_CMD_CREATE, 0, 0, 0)
	detached := p.Call(unix.SYS_FSMOUNT, context, unix.FSMOUNT_CLOEXEC, flagSet{set: flags}.attr().Attr_set).Result()
	p.Close(context)
	return detached
}

// splitOptions splits mount(2)'s options at each comma that is not in quotes, as those of an SELinux label are.
func splitOptions(options string) (split []string) {
	start, isQuoted := 0, false
	for i, char := range options + "," {
		if isQuoted = isQuoted != (char == '"'); char == ',' && !isQuoted {
			if i > start {
				split = append(split, options[start:i])
			}
			start = i + 1
		}
	}
	return split
}
