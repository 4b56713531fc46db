package rootfs

import (
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/opencontainers/cgroups"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/nsexec"
)

const hostCgroups = "/sys/fs/cgroup"

// mountCgroups shows the container its cgroups, laid out as on the host.
func (b *Builder) mountCgroups(m mount) error {
	if m.Type == "cgroup" && !cgroups.IsCgroup2UnifiedMode() {
		return b.mountLegacyCgroups(m)
	}
	p := b.plan
	target := p.Cell()
	b.openTarget(m, nsexec.CreateDirectory, target)
	b.mountOn(target, m.Source, "cgroup2", m.flags.set, m.data).Branch(nil, func() {
		// cgroup2 cannot be mounted by a user namespace without its own cgroup namespace, nor on top of
		// itself, as in a bound /sys. What is borrowed from the host stays read-only, whatever the options say.
		source := hostCgroups
		if own := b.Options.Cgroups[""]; own != "" && slices.Contains(b.Spec.Linux.Namespaces, specs.LinuxNamespace{Type: specs.CgroupNamespace}) {
			source = own
		}
		tree := b.cloneTree(unix.AT_FDCWD, source, true).Result()
		b.setAttr(tree, unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}, unix.AT_RECURSIVE)
		b.attach(tree, target)
		p.Close(tree)
	}, unix.EPERM, unix.EBUSY)
	p.Close(target)
	return nil
}

// mountLegacyCgroups binds the container's own directory of each v1 hierarchy into a tmpfs.
func (b *Builder) mountLegacyCgroups(m mount) error {
	holder := m
	holder.Type, holder.Source, holder.data = "tmpfs", "tmpfs", []string{"mode=755"}
	if err := b.mountFilesystem(holder); err != nil {
		return err
	}
	for _, dir := range slices.Compact(slices.Sorted(maps.Values(b.Options.Cgroups))) {
		name, _, _ := strings.Cut(strings.TrimPrefix(dir, hostCgroups+"/"), "/")
		if name == "" || unix.Access(dir, unix.F_OK) != nil {
			continue
		}
		hierarchy := mount{
			Mount: specs.Mount{Source: dir, Destination: path.Join(m.Destination, name)},
			flags: flagSet{set: m.flags.set&^atimeFlags | unix.MS_BIND},
		}
		b.plan.Doing("mount", dir, "on", hierarchy.Destination)
		if err := b.bind(hierarchy); err != nil {
			return err
		}
		if controllers := strings.Split(name, ","); len(controllers) > 1 {
			for _, controller := range controllers {
				b.symlink(name, path.Join(m.Destination, controller))
			}
		}
	}
	return nil
}
