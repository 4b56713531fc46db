package namespaces

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/rootfs"
	"github.com/lockrun/lockrun/internal/sandbox/identity"
	"github.com/lockrun/lockrun/internal/sandbox/isolation"
	"github.com/lockrun/lockrun/internal/sandbox/view"
)

const hostname = "lockrun"

// The parts of /proc that are open to the host's root by ownership alone.
var (
	rootOnlyProcFiles = []string{
		"/proc/acpi", "/proc/asound", "/proc/kcore", "/proc/kmsg", "/proc/kpagecgroup", "/proc/kpagecount", "/proc/kpageflags",
		"/proc/latency_stats", "/proc/mtrr", "/proc/pagetypeinfo", "/proc/sched_debug", "/proc/scsi", "/proc/slabinfo",
		"/proc/timer_list", "/proc/tty/driver", "/proc/vmallocinfo", "/proc/allocinfo", "/proc/dynamic_debug",
	}
	rootWritableProcFiles = []string{"/proc/bus", "/proc/driver", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"}
)

// baseSpec returns the part of the spec that does not depend on which files are shared.
func baseSpec(id identity.User, net string) *specs.Spec {
	linux := &specs.Linux{
		UIDMappings: id.UIDs, GIDMappings: id.GIDs,
		MaskedPaths: []string{"/proc/keys"},
		// Otherwise what the host mounts in a shared path later would appear inside, writable.
		RootfsPropagation: "rprivate",
	}
	for _, kind := range []specs.LinuxNamespaceType{
		specs.UserNamespace, specs.MountNamespace, specs.PIDNamespace, specs.IPCNamespace, specs.UTSNamespace, specs.CgroupNamespace,
	} {
		linux.Namespaces = append(linux.Namespaces, specs.LinuxNamespace{Type: kind})
	}
	if id.CanBeHostRoot() {
		linux.MaskedPaths = append(linux.MaskedPaths, rootOnlyProcFiles...)
		linux.ReadonlyPaths = rootWritableProcFiles
	}
	spec := &specs.Spec{Version: specs.Version, Root: &specs.Root{Readonly: true}, Linux: linux, Mounts: []specs.Mount{
		{Destination: "/proc", Type: "proc", Source: "proc", Options: []string{"nosuid", "nodev", "noexec"}},
		{Destination: "/dev/pts", Type: "devpts", Source: "devpts", Options: []string{"nosuid", "noexec", "ptmxmode=0666", "mode=0620", "max=256"}},
	}}
	if net == policy.NetNone { // with the host's network, the host's name is the one that resolves
		linux.Namespaces = append(linux.Namespaces, specs.LinuxNamespace{Type: specs.NetworkNamespace})
		spec.Hostname = hostname
	}
	return spec
}

// addMounts completes the mounts of [baseSpec]. The paths in bare need none.
func (s *sandbox) addMounts(mounts []specs.Mount, bare map[string]bool) []specs.Mount {
	if !s.mayWriteProc() && (s.Root != nil || !usesLandlock()) { // Landlock's rule for a writable root covers /proc too
		mounts[0].Options = append(mounts[0].Options, "ro")
	}
	if s.Root != nil {
		mounts = slices.Insert(mounts, 0, specs.Mount{Destination: "/dev", Type: rootfs.ScratchType, Source: "755"})
	}
	mounts = append(mounts, s.cgroupMounts()...)
	// A directory cannot be renamed if it is a mount point anywhere in the namespace. So a share's pins go on a
	// first mount of it, which a second then covers. In sight, they would keep files from being renamed across them.
	pins := s.View.PinsByShare()
	for _, m := range s.View.Mounts {
		if bare[m.Dest] || m.IsPin {
			continue
		}
		if mounts = append(mounts, s.mount(m)); len(pins[m.Dest]) > 0 {
			for _, pin := range pins[m.Dest] {
				mounts = append(mounts, s.mount(pin))
			}
			mounts = append(mounts, s.mount(m))
		}
	}
	return mounts
}

// cgroupMounts shows the sandbox its limits, by which Go, Java and Node size themselves.
func (s *sandbox) cgroupMounts() []specs.Mount {
	if s.Policy.Memory == 0 && s.Policy.CPUs == 0 || s.View.Covering(isolation.CgroupMountPoint) != nil {
		return nil
	}
	options := []string{"ro", "nosuid", "nodev", "noexec"}
	if s.Limits.MemoryLacksCgroup() {
		options = append(options, rootfs.SampledMemoryOption+strconv.FormatInt(s.Policy.Memory, 10))
	}
	return []specs.Mount{{Destination: isolation.CgroupMountPoint, Type: "cgroup", Source: "cgroup", Options: options}}
}

// mayWriteProc is true where it can be, since debuggers write to /proc. But a custom profile may allow a nested
// user namespace, and by writing its id map a root caller's command could give a shared file capabilities.
func (s *sandbox) mayWriteProc() bool { return s.User.CallerUID != 0 || s.Policy.Seccomp == "" }

func (s *sandbox) mount(m view.Mount) specs.Mount {
	switch {
	case m.StandIn != "":
		return specs.Mount{Destination: m.Dest, Type: rootfs.LinkType, Source: m.StandIn}
	case m.Tmpfs != nil:
		return s.tmpfsMount(m)
	case m.Kind == view.Private && !m.IsKept(), m.Kind == view.Cow:
		return specs.Mount{Destination: m.Dest, Type: rootfs.ScratchType, Source: strconv.FormatUint(uint64(m.Mode&0o7777), 8)}
	case m.Kind == view.Hidden && m.IsDir():
		return specs.Mount{Destination: m.Dest, Type: "tmpfs", Source: "hidden", Options: []string{"ro", "nosuid", "nodev", rootfs.HiddenDirMode}}
	case m.Kind == view.Hidden:
		// A device on a nodev mount cannot be opened, which is better than reading as empty.
		return specs.Mount{Destination: m.Dest, Source: rootfs.HidingDevice, Options: []string{"bind", "ro", "nodev"}}
	}
	mount := specs.Mount{Destination: m.Dest, Source: m.Source, Options: []string{"rbind", "rnosuid"}}
	if m.Kind != view.Write && !m.IsKept() || m.IsDevice() { // a device can be written to on a read-only mount, but not chmodded
		mount.Options = append(mount.Options, "rro")
	}
	if !m.IsDevice() {
		mount.Options = append(mount.Options, "rnodev")
	}
	if uid, gid, mapped := s.ownerToMap(m); mapped {
		mount.Options = append(mount.Options, "ridmap", "rprivate") // this one is copied from the host's own table
		mount.UIDMappings, mount.GIDMappings = identity.MappingFor(uid, s.User.UIDs.ToHost(s.User.UID)), identity.MappingFor(gid, s.User.GIDs.ToHost(s.User.GID))
	}
	return mount
}

// tmpfsMount puts a --tmpfs in the scratch filesystem, where --disk limits it, unless it has a size of its own.
func (s *sandbox) tmpfsMount(m view.Mount) specs.Mount {
	mode := strconv.FormatUint(uint64(m.Tmpfs.Mode), 8)
	mount := specs.Mount{Destination: m.Dest, Type: rootfs.ScratchType, Source: mode}
	if size := m.Tmpfs.Size; size > 0 {
		const pageSize = 4096 // empty files take memory too
		mount.Type, mount.Source = "tmpfs", "tmpfs"
		mount.Options = []string{"nosuid", "nodev", "mode=" + mode, fmt.Sprintf("size=%d,nr_inodes=%d,uid=%d,gid=%d", size, size/pageSize+1024, s.User.UID, s.User.GID)}
	}
	if m.Tmpfs.NoExec {
		mount.Options = append(mount.Options, "noexec")
	}
	return mount
}

// ownerToMap says whose files in a mount are the sandbox's own, when root has started it.
// That is root, or the owner of a directory that root could use only by its capabilities.
func (s *sandbox) ownerToMap(m view.Mount) (uid, gid uint32, mapped bool) {
	const openToAll = unix.S_IROTH | unix.S_IXOTH
	switch {
	case m.Kind == view.System, m.IsDevice(), hostpath.Within(m.Source, "/sys"):
		return 0, 0, false
	case m.Kind == view.Toolchain && (m.Mode&openToAll == openToAll || !m.IsDir() && m.Mode&unix.S_IROTH != 0):
		return 0, 0, false // root-only files in it stay so
	case m.UID == 0 || m.Mode&unix.S_IWOTH != 0:
		return 0, s.User.CallerGID, s.User.MapsOwner(0)
	}
	return m.UID, m.GID, s.User.MapsOwner(m.UID)
}
