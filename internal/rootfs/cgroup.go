package rootfs

import (
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/cgroups"
	"github.com/lockrun/lockrun/internal/nsexec"
)

const hostCgroups = "/sys/fs/cgroup"

// SampledMemoryOption, with a number of bytes, has the cgroup mount of a [Scratch] root state a memory
// limit that no cgroup holds.
const SampledMemoryOption = "sampled-memory="

// mountCgroups shows the container its cgroups, laid out as on the host.
func (b *Builder) mountCgroups(m mount) error {
	var standIns cgroups.StandIns
	if b.Options.Scratch != nil {
		sampledMemory, _ := strconv.ParseInt(strings.TrimPrefix(strings.Join(m.data, ""), SampledMemoryOption), 10, 64)
		standIns, m.data = cgroups.StandInsFor(b.Options.Cgroups, sampledMemory), nil
	}
	if m.Type != "cgroup" || cgroups.IsUnified() {
		if b.mountUnifiedCgroup(m); len(standIns.Files) == 0 {
			return nil
		}
		return b.mountHierarchies(m, nil, standIns.Files)
	}
	if len(standIns.Listed) > 0 { // the second tmpfs covers these
		if err := b.mountHierarchies(m, standIns.Listed, nil); err != nil {
			return err
		}
		for _, dir := range standIns.Listed {
			// No link may lead the cover elsewhere. After it, the path no longer leads to this mount.
			destination := path.Join(m.Destination, cgroups.Hierarchy(dir))
			if _, noted := b.placed[destination]; noted {
				b.checkPlace(destination)
				delete(b.placed, destination)
			}
		}
	}
	return b.mountHierarchies(m, slices.Collect(maps.Values(b.Options.Cgroups)), standIns.Files)
}

func (b *Builder) mountUnifiedCgroup(m mount) {
	p := b.plan
	target := p.NewSlot()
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
}

// mountHierarchies mounts a tmpfs that holds a directory of each of some v1 hierarchies, and plain files.
func (b *Builder) mountHierarchies(m mount, dirs []string, files map[string]string) error {
	holder := m
	holder.Type, holder.Source, holder.data = "tmpfs", "tmpfs", []string{"mode=755"}
	if err := b.mountFilesystem(holder); err != nil {
		return err
	}
	for _, dir := range slices.Compact(slices.Sorted(slices.Values(dirs))) {
		name := cgroups.Hierarchy(dir)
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
		b.linkControllers(m.Destination, name)
	}
	for name, content := range files {
		b.plan.Doing("create", path.Join(m.Destination, name))
		dir, base := b.openParent(path.Join(m.Destination, name))
		b.createFile(dir, base, File{Content: content})
		b.plan.Close(dir)
		b.linkControllers(m.Destination, path.Dir(name))
	}
	return nil
}

// linkControllers gives a hierarchy such as "cpu,cpuacct" the name of each of its controllers too.
func (b *Builder) linkControllers(top, hierarchy string) {
	if controllers := strings.Split(hierarchy, ","); len(controllers) > 1 {
		for _, controller := range controllers {
			b.symlink(hierarchy, path.Join(top, controller))
		}
	}
}
