package rootfs

import (
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// kernelFilesystems have a superblock that exists before the mount, or labels from the policy. They take no context option.
var kernelFilesystems = []string{"proc", "sysfs", "mqueue", "cgroup", "cgroup2"}

// withMountLabel adds an SELinux label, which may be "", to a filesystem's options, unless they name one.
func withMountLabel(options []string, fsType, label string) []string {
	namesOne := slices.ContainsFunc(options, func(option string) bool { return strings.HasPrefix(option, "context=") })
	if label == "" || namesOne || slices.Contains(kernelFilesystems, fsType) {
		return options
	}
	return append(slices.Clip(options), `context="`+label+`"`)
}

// labelMountRoot gives the top directory of a mount the spec's mount label, if it has one.
func (b *Builder) labelMountRoot(inside string) {
	p, label := b.plan, b.Spec.Linux.MountLabel
	if label == "" {
		return
	}
	p.Doing("give", inside, "the SELinux label", label)
	dir := b.openExisting(inside).Result()
	p.Call(unix.SYS_FCHDIR, dir) // fsetxattr takes no O_PATH descriptor
	p.Call(unix.SYS_SETXATTR, ".", "security.selinux", label, len(label), 0)
	p.Close(dir)
}
