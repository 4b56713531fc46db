package sandbox

import (
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/asowner"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/rootfs"
	"github.com/lockrun/lockrun/internal/view"
)

const (
	hostname    = "lockrun"
	defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
)

// The parts of /proc that are open to the host's root by ownership alone.
var (
	rootOnlyProcFiles = []string{
		"/proc/acpi", "/proc/asound", "/proc/kcore", "/proc/kmsg", "/proc/kpagecgroup", "/proc/kpagecount", "/proc/kpageflags",
		"/proc/latency_stats", "/proc/mtrr", "/proc/pagetypeinfo", "/proc/sched_debug", "/proc/scsi", "/proc/slabinfo",
		"/proc/timer_list", "/proc/tty/driver", "/proc/vmallocinfo", "/proc/allocinfo", "/proc/dynamic_debug",
	}
	rootWritableProcFiles = []string{"/proc/bus", "/proc/driver", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"}
)

// namespacesFor returns the part of the spec that does not depend on which files are shared.
func namespacesFor(id identity, net string) *specs.Spec {
	linux := &specs.Linux{
		UIDMappings: asowner.Mapping(id.uid, id.hostUID, id.subordinateUIDs),
		GIDMappings: asowner.Mapping(id.gid, id.hostGID, id.subordinateGIDs),
		MaskedPaths: []string{"/proc/keys"},
		// Or what the host mounts in a shared path later would come in, writable.
		RootfsPropagation: "rprivate",
	}
	for _, kind := range []specs.LinuxNamespaceType{
		specs.UserNamespace, specs.MountNamespace, specs.PIDNamespace, specs.IPCNamespace, specs.UTSNamespace, specs.CgroupNamespace,
	} {
		linux.Namespaces = append(linux.Namespaces, specs.LinuxNamespace{Type: kind})
	}
	if id.hostUID == 0 {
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

// process returns the command's process. own are the variables that the isolation sets.
func (s *sandbox) process(own ...string) *specs.Process {
	return &specs.Process{
		Args: s.command, Env: s.environment(own...), Cwd: s.view.Workdir,
		User:            specs.User{UID: s.user.uid, GID: s.user.gid, Umask: &umask},
		NoNewPrivileges: true, Rlimits: s.limits.rlimits(),
	}
}

func (s *sandbox) mounts() (mounts []specs.Mount) {
	if held := s.limits.group.Held; (held.Memory || held.CPUs) && s.view.Covering("/sys/fs/cgroup") == nil {
		// Go, Java and Node size themselves by these.
		mounts = append(mounts, specs.Mount{Destination: "/sys/fs/cgroup", Type: "cgroup", Source: "cgroup", Options: []string{"ro", "nosuid", "nodev", "noexec"}})
	}
	for _, m := range s.view.Mounts {
		mounts = append(mounts, s.mount(m))
	}
	return mounts
}

func (s *sandbox) mount(m view.Mount) specs.Mount {
	switch {
	case m.Kind == view.Private:
		return specs.Mount{Destination: m.Dest, Type: rootfs.ScratchType, Source: strconv.FormatUint(uint64(m.Mode&0o7777), 8)}
	case m.Kind == view.Hidden && m.IsDir():
		// It can be crossed but not listed, so that something inside it can still be shared.
		return specs.Mount{Destination: m.Dest, Type: "tmpfs", Source: "hidden", Options: []string{"ro", "nosuid", "nodev", "mode=111"}}
	case m.Kind == view.Hidden:
		// A device on a nodev mount cannot be opened, which is better than reading as empty.
		return specs.Mount{Destination: m.Dest, Source: "/dev/null", Options: []string{"bind", "ro", "nodev"}}
	}
	mount := specs.Mount{Destination: m.Dest, Source: m.Source, Options: []string{"rbind", "rnosuid"}}
	if m.Kind != view.Write || m.IsDevice() { // a device can be written to on a read-only mount, but not chmodded
		mount.Options = append(mount.Options, "rro")
	}
	if !m.IsDevice() {
		mount.Options = append(mount.Options, "rnodev")
	}
	if uid, gid, mapped := s.ownerToMap(m); mapped {
		mount.Options = append(mount.Options, "ridmap", "rprivate") // this one is copied from the host's own table
		mount.UIDMappings, mount.GIDMappings = mappingFor(uid, s.user.hostUID), mappingFor(gid, s.user.hostGID)
	}
	return mount
}

// ownerToMap says whose files in a mount are the sandbox's own, when it runs as a spare host id.
// That is root, or the owner of a directory that root could use only by its capabilities.
func (s *sandbox) ownerToMap(m view.Mount) (uid, gid uint32, mapped bool) {
	const openToAll = unix.S_IROTH | unix.S_IXOTH
	switch {
	case s.user.hostUID == s.user.callerUID, m.Kind == view.System, m.IsDevice(), view.Within(m.Source, "/sys"):
		return 0, 0, false
	case m.Kind == view.Toolchain && (m.Mode&openToAll == openToAll || !m.IsDir() && m.Mode&unix.S_IROTH != 0):
		return 0, 0, false // root-only files in it stay so
	case m.UID == 0 || m.Kind == view.Base || m.Mode&unix.S_IWOTH != 0:
		return 0, s.user.callerGID, true
	}
	return m.UID, m.GID, true
}

// configFiles are the files of /etc that describe the sandbox rather than the host.
func (s *sandbox) configFiles() []rootfs.File {
	if s.policy.Rootfs != "" {
		return nil
	}
	files := []rootfs.File{
		{Path: "/etc/passwd", Content: s.user.passwd(s.view.Home)},
		{Path: "/etc/group", Content: s.user.groups()},
		{Path: "/etc/nsswitch.conf", Content: "passwd: files\ngroup: files\nhosts: files dns\n"},
		{Path: "/etc/hosts", Content: "127.0.0.1 localhost\n::1 localhost\n127.0.1.1 " + hostname + "\n"},
		{Path: "/etc/gitconfig", Content: view.GitIdentity(os.Getenv)},
	}
	return slices.DeleteFunc(files, func(file rootfs.File) bool { return file.Content == "" || s.view.Covering(file.Path) != nil })
}

func (s *sandbox) environment(own ...string) []string {
	env := []string{"PATH=" + defaultPath, "HOME=" + s.view.Home}
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		if name == "PATH" && s.policy.Rootfs == "" || strings.HasPrefix(name, "LC_") ||
			slices.Contains([]string{"LANG", "LANGUAGE", "TZ", "TERM"}, name) {
			env = append(env, variable)
		}
	}
	env = slices.Concat(env, own, s.view.Locators)
	for _, variable := range s.policy.Env {
		if strings.Contains(variable, "=") {
			env = append(env, variable)
		} else if value, set := os.LookupEnv(variable); set {
			env = append(env, variable+"="+value)
		}
	}
	return env
}

// umask is read before any goroutine can create a file, since reading it means setting it.
var umask = func() uint32 {
	mask := unix.Umask(0)
	unix.Umask(mask)
	return uint32(mask)
}()
