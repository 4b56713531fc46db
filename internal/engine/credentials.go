package engine

import (
	"encoding/binary"
	"slices"
	"strconv"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/nsexec"
)

// capabilityNames lists the capabilities that lockrun knows, each at its number.
var capabilityNames = []string{
	"CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_DAC_READ_SEARCH", "CAP_FOWNER", "CAP_FSETID", "CAP_KILL", "CAP_SETGID",
	"CAP_SETUID", "CAP_SETPCAP", "CAP_LINUX_IMMUTABLE", "CAP_NET_BIND_SERVICE", "CAP_NET_BROADCAST", "CAP_NET_ADMIN",
	"CAP_NET_RAW", "CAP_IPC_LOCK", "CAP_IPC_OWNER", "CAP_SYS_MODULE", "CAP_SYS_RAWIO", "CAP_SYS_CHROOT",
	"CAP_SYS_PTRACE", "CAP_SYS_PACCT", "CAP_SYS_ADMIN", "CAP_SYS_BOOT", "CAP_SYS_NICE", "CAP_SYS_RESOURCE",
	"CAP_SYS_TIME", "CAP_SYS_TTY_CONFIG", "CAP_MKNOD", "CAP_LEASE", "CAP_AUDIT_WRITE", "CAP_AUDIT_CONTROL",
	"CAP_SETFCAP", "CAP_MAC_OVERRIDE", "CAP_MAC_ADMIN", "CAP_SYSLOG", "CAP_WAKE_ALARM", "CAP_BLOCK_SUSPEND",
	"CAP_AUDIT_READ", "CAP_PERFMON", "CAP_BPF", "CAP_CHECKPOINT_RESTORE",
}

type capabilities struct{ bounding, effective, permitted, inheritable, ambient uint64 }

// parseCapabilities leaves out unknown names with a warning, as the runtime specification asks.
func parseCapabilities(spec *specs.LinuxCapabilities, events event.Sink) capabilities {
	if spec == nil {
		return capabilities{}
	}
	var unknown []string
	bits := func(names []string) (set uint64) {
		for _, name := range names {
			if number := slices.Index(capabilityNames, name); number >= 0 {
				set |= 1 << number
			} else if !slices.Contains(unknown, name) {
				unknown = append(unknown, name)
			}
		}
		return set
	}
	caps := capabilities{bits(spec.Bounding), bits(spec.Effective), bits(spec.Permitted), bits(spec.Inheritable), bits(spec.Ambient)}
	if len(unknown) > 0 {
		events.Emit(event.CapabilitiesIgnored{Names: unknown})
	}
	for number, name := range capabilityNames {
		if bit := uint64(1) << number; caps.ambient&bit&^(caps.permitted&caps.inheritable) != 0 {
			events.Emit(event.AmbientCapabilityIgnored{Name: name})
			caps.ambient &^= bit
		}
	}
	return caps
}

// dropBounding plans to take a set of capabilities out of the bounding set.
func dropBounding(p *nsexec.Plan, set uint64, mayBeRefused bool) {
	p.Doing("drop bounding capabilities")
	for number := range 64 {
		if set>>number&1 != 0 {
			drop := p.Call(unix.SYS_PRCTL, unix.PR_CAPBSET_DROP, number).Tolerate(unix.EINVAL) // past the kernel's last
			if mayBeRefused {
				drop.Tolerate(unix.EPERM)
			}
		}
	}
}

// takeCredentials plans the change to the process's user and capabilities. dropped are those that its bounding set already lacks.
func takeCredentials(p *nsexec.Plan, process *specs.Process, dropped uint64, events event.Sink) {
	caps := parseCapabilities(process.Capabilities, events)
	// An ordinary user may not drop them, which does no harm where execve cannot grant any.
	dropBounding(p, ^(caps.bounding | dropped), process.NoNewPrivileges && caps == (capabilities{}))
	p.Call(unix.SYS_PRCTL, unix.PR_SET_KEEPCAPS, 1)
	takeUser(p, process.User)
	makeNonDumpable(p)

	if process.NoNewPrivileges {
		setNoNewPrivs(p)
	} else {
		// Seccomp and Landlock then need CAP_SYS_ADMIN. The program does not get it: execve recomputes
		// its sets from the bounding, inheritable and ambient ones.
		caps.effective |= 1 << unix.CAP_SYS_ADMIN
		caps.permitted |= 1 << unix.CAP_SYS_ADMIN
	}
	caps.set(p)
}

func setNoNewPrivs(p *nsexec.Plan) {
	p.Doing("set no_new_privs")
	p.Call(unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0)
}

// KeepGroups, as a user's only additional gid, leaves the process the groups that it has, mapped or not. It is no valid gid.
const KeepGroups = ^uint32(0)

func keepsGroups(user specs.User) bool {
	return slices.Equal(user.AdditionalGids, []uint32{KeepGroups})
}

func takeUser(p *nsexec.Plan, user specs.User) {
	if !keepsGroups(user) {
		takeGroups(p, user)
	}
	p.Doing("become user", strconv.Itoa(int(user.UID))+":"+strconv.Itoa(int(user.GID)))
	p.Call(unix.SYS_SETRESGID, user.GID, user.GID, user.GID)
	p.Call(unix.SYS_SETRESUID, user.UID, user.UID, user.UID)
}

func takeGroups(p *nsexec.Plan, user specs.User) {
	var groups []byte
	for _, gid := range user.AdditionalGids {
		groups = binary.NativeEndian.AppendUint32(groups, gid)
	}
	p.Doing("set the additional groups")
	setgroups := p.Call(unix.SYS_SETGROUPS, len(user.AdditionalGids), p.Bytes(groups))
	if !slices.ContainsFunc(user.AdditionalGids, func(gid uint32) bool { return gid != user.GID }) {
		setgroups.Tolerate(unix.EPERM) // an ordinary user's namespace cannot drop the user's groups
	}
}

func (c capabilities) set(p *nsexec.Plan) {
	var data [2]unix.CapUserData
	for i := range data {
		shift := 32 * i
		data[i] = unix.CapUserData{
			Effective: uint32(c.effective >> shift), Permitted: uint32(c.permitted >> shift), Inheritable: uint32(c.inheritable >> shift),
		}
	}
	p.Doing("set capabilities")
	p.Call(unix.SYS_CAPSET, nsexec.Value(p, unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}), nsexec.Value(p, data))
	p.Call(unix.SYS_PRCTL, unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL)
	for number := range capabilityNames {
		if c.ambient>>number&1 != 0 {
			p.Call(unix.SYS_PRCTL, unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_RAISE, number)
		}
	}
}
