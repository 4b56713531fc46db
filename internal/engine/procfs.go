package engine

import (
	"maps"
	"slices"
	"strings"

	"github.com/opencontainers/runc/libcontainer/apparmor"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/nsexec"
)

// writeKernelSettings plans the sysctls, and the security labels for the next execve and the session keyring.
// It must come while the process still sees the host's files.
func writeKernelSettings(p *nsexec.Plan, sysctls map[string]string, process *specs.Process) {
	if process == nil {
		process = &specs.Process{}
	}
	hasProfile := process.ApparmorProfile != "" && apparmor.IsEnabled()
	if len(sysctls) == 0 && !hasProfile && process.SelinuxLabel == "" {
		return
	}
	proc := openPrivateProcfs(p)
	for _, name := range slices.Sorted(maps.Keys(sysctls)) {
		p.Doing("set the sysctl", name)
		writeProcfs(p, proc, "sys/"+sysctlPath(name), sysctls[name])
	}
	if hasProfile {
		p.Doing("apply the AppArmor profile", process.ApparmorProfile)
		file := openProcfsFile(p, proc, "thread-self/attr/apparmor/exec")
		p.Write(file, "exec "+process.ApparmorProfile).Branch(nil, func() {
			p.Doing("apply the apparmor profile", process.ApparmorProfile, "(profile not loaded)") // runc's words
			p.Check(file, 0, 1, unix.ENOENT)
		}, unix.ENOENT)
		p.Close(file)
	}
	if process.SelinuxLabel != "" {
		p.Doing("apply the SELinux label", process.SelinuxLabel)
		writeProcfs(p, proc, "thread-self/attr/exec", process.SelinuxLabel)
		p.Doing("apply the SELinux label", process.SelinuxLabel, "to new keyrings")
		writeProcfs(p, proc, "thread-self/attr/keycreate", process.SelinuxLabel) // execve resets it
	}
	p.Close(proc)
}

// openPrivateProcfs opens a procfs that nobody else can have mounted over: a new, detached one, or
// else the host's. It is never the container's.
func openPrivateProcfs(p *nsexec.Plan) nsexec.Slot {
	p.Doing("open a private procfs")
	proc := p.NewSlot()
	useHosts := func() { p.Open("/proc", unix.O_PATH).Into(proc) }
	open := p.Call(unix.SYS_FSOPEN, "proc", unix.FSOPEN_CLOEXEC)
	open.Branch(func() {
		context := open.Result()
		p.Call(unix.SYS_FSCONFIG, context, unix.FSCONFIG_CMD_CREATE, 0, 0, 0).Branch(func() {
			p.Call(unix.SYS_FSMOUNT, context, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NODEV|unix.MOUNT_ATTR_NOEXEC).
				Into(proc).Branch(nil, useHosts, unix.EPERM)
		}, useHosts, unix.EPERM)
		p.Close(context)
	}, useHosts, unix.EPERM, unix.ENOSYS)
	p.Check(p.FilesystemType(proc), -1, unix.PROC_SUPER_MAGIC, unix.EXDEV)
	return proc
}

func openProcfsFile(p *nsexec.Plan, proc nsexec.Slot, path string) nsexec.Slot {
	return p.Openat2(proc, path, unix.O_WRONLY, unix.RESOLVE_BENEATH|unix.RESOLVE_NO_XDEV|unix.RESOLVE_NO_MAGICLINKS).Result()
}

func writeProcfs(p *nsexec.Plan, proc nsexec.Slot, path, value string) {
	file := openProcfsFile(p, proc, path)
	p.Write(file, value)
	p.Close(file)
}

// sysctlPath reads a name as sysctl(8) does: if its first separator is a dot, dots and slashes swap.
func sysctlPath(name string) string {
	if first := strings.IndexAny(name, "./"); first < 0 || name[first] == '/' {
		return name
	}
	return strings.NewReplacer(".", "/", "/", ".").Replace(name)
}
