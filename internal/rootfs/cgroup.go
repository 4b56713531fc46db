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

// SampledMemoryOption is an option for the cgroup mount of a [Scratch] root, followed by a number of bytes.
// It makes the mount show a memory limit that lockrun enforces by sampling.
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
			// Verify the mount now, because its path no longer leads to it once it is covered.
			destination := path.Join(m.Destination, cgroups.Hierarchy(dir))
			if _, recorded := b.mountIDs[destination]; recorded {
				b.verifyMount(destination)
				delete(b.mountIDs, destination)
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
		// itself, as in a bound /sys. The host's is then bind-mounted read-only, whatever the options say.
		source := hostCgroups
		if own := b.Options.Cgroups[""]; own != "" && slices.Contains(b.Spec.Linux.Namespaces, specs.LinuxNamespace{Type: specs.CgroupNamespace}) {
			source = own
		}
		b.attachWith(b.cloneTree(unix.AT_FDCWD, source, true).Result(), target, unix.MOUNT_ATTR_RDONLY)
	}, unix.EPERM, unix.EBUSY)
	p.Close(target)
}

// mountHierarchies mounts a tmpfs, bind-mounts each of the v1 cgroups in dirs beneath it, and creates the files there.
func (b *Builder) mountHierarchies(m mount, dirs []string, files map[string]string) error {
	tmpfs := m
	tmpfs.Type, tmpfs.Source, tmpfs.data = "tmpfs", "tmpfs", []string{"mode=755"}
	if err := b.mountFilesystem(tmpfs); err != nil {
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

// linkControllers adds a symbolic link for each controller of a hierarchy such as "cpu,cpuacct".
func (b *Builder) linkControllers(top, hierarchy string) {
	if controllers := strings.Split(hierarchy, ","); len(controllers) > 1 {
		for _, controller := range controllers {
			b.symlink(hierarchy, path.Join(top, controller))
		}
	}
}
