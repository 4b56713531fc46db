package engine

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/opencontainers/runc/libcontainer/apparmor"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/rootfs"
)

// validate refuses a spec that cannot be applied in full, or whose settings would affect the host.
func validate(spec *specs.Spec, events event.Sink) (namespaces, error) {
	if spec.Root == nil || spec.Linux == nil {
		return namespaces{}, errors.New("the config needs both root and linux")
	}
	ns, err := parseNamespaces(spec.Linux.Namespaces)
	if err != nil {
		return ns, err
	}
	for _, check := range []func(*specs.Spec, namespaces) error{validateIsolation, validateMappings, validateSysctls, validateLinuxTuning} {
		if err := check(spec, ns); err != nil {
			return ns, err
		}
	}
	if spec.Process != nil {
		if err := ValidateProcess(spec.Process); err != nil {
			return ns, err
		}
	}
	return ns, rootfs.Validate(spec, events)
}

func validateIsolation(spec *specs.Spec, ns namespaces) error {
	linux := spec.Linux
	switch {
	case spec.Hostname != "" && !ns.has(unix.CLONE_NEWUTS):
		return errors.New("unable to set hostname without a private UTS namespace")
	case spec.Domainname != "" && !ns.has(unix.CLONE_NEWUTS):
		return errors.New("unable to set domainname without a private UTS namespace")
	case len(linux.MaskedPaths)+len(linux.ReadonlyPaths) > 0 && !ns.has(unix.CLONE_NEWNS):
		return errors.New("unable to mask paths or make them read-only without a private mount namespace")
	case linux.RootfsPropagation != "" && !ns.has(unix.CLONE_NEWNS):
		return errors.New("unable to set rootfs propagation without a private MNT namespace")
	case len(linux.TimeOffsets) > 0 && !ns.creates(unix.CLONE_NEWTIME):
		return errors.New("time namespace offsets specified, but the config creates no time namespace")
	case len(linux.NetDevices) > 0 && !ns.has(unix.CLONE_NEWNET):
		return errors.New("unable to move network devices without a NET namespace")
	}
	for clock := range linux.TimeOffsets {
		if clock != "monotonic" && clock != "boottime" {
			return fmt.Errorf("timeOffsets: unknown clock %q", clock)
		}
	}
	return nil
}

func validateMappings(spec *specs.Spec, ns namespaces) error {
	uids, gids := spec.Linux.UIDMappings, spec.Linux.GIDMappings
	for _, mount := range spec.Mounts {
		own := len(mount.UIDMappings) > 0
		if own != (len(mount.GIDMappings) > 0) {
			return fmt.Errorf("mount %s: id-mapped mounts need both uidMappings and gidMappings", mount.Destination)
		}
		asks := slices.Contains(mount.Options, "idmap") || slices.Contains(mount.Options, "ridmap")
		if asks && !own && !ns.has(unix.CLONE_NEWUSER) {
			return fmt.Errorf("mount %s: an id-mapped mount needs mappings, or a container with a user namespace", mount.Destination)
		}
	}
	if !ns.has(unix.CLONE_NEWUSER) && len(uids)+len(gids) > 0 {
		return errors.New("user namespace mappings specified, but user namespace isn't enabled in the config")
	}
	if !ns.creates(unix.CLONE_NEWUSER) {
		return nil
	}
	if len(uids) == 0 || len(gids) == 0 {
		return errors.New("user namespaces enabled, but no uid or no gid mappings found")
	}
	if process := spec.Process; process != nil && (!isMapped(uids, process.User.UID) || !isMapped(gids, process.User.GID)) {
		return fmt.Errorf("user %d:%d has no mapping in the user namespace", process.User.UID, process.User.GID)
	}
	return nil
}

// sysctlNamespace returns the namespace that a sysctl belongs to, or "" if it affects the whole machine.
func sysctlNamespace(name string) specs.LinuxNamespaceType {
	file := sysctlPath(name)
	switch {
	case file != path.Clean(file):
		return ""
	case strings.HasPrefix(file, "net/"):
		return specs.NetworkNamespace
	case strings.HasPrefix(file, "user/"):
		return specs.UserNamespace
	case file == "kernel/domainname":
		return specs.UTSNamespace
	case strings.HasPrefix(file, "fs/mqueue/"), slices.Contains([]string{
		"kernel/msgmax", "kernel/msgmnb", "kernel/msgmni", "kernel/sem", "kernel/shmall", "kernel/shmmax",
		"kernel/shmmni", "kernel/shm_rmid_forced",
	}, file):
		return specs.IPCNamespace
	}
	return ""
}

func validateSysctls(spec *specs.Spec, _ namespaces) error {
	for name := range spec.Linux.Sysctl {
		namespace := sysctlNamespace(name)
		if namespace == "" {
			return fmt.Errorf("sysctl %q is not in a separate kernel namespace", name)
		}
		if !HasOwnNamespace(spec, namespace) {
			return fmt.Errorf("sysctl %q is not allowed in the host's %s namespace", name, namespace)
		}
	}
	return nil
}

// HasOwnNamespace reports whether a container's namespace of a kind differs from lockrun's.
func HasOwnNamespace(spec *specs.Spec, kind specs.LinuxNamespaceType) bool {
	return slices.ContainsFunc(spec.Linux.Namespaces, func(n specs.LinuxNamespace) bool {
		return n.Type == kind && (n.Path == "" || !isOwnNamespace(n))
	})
}

// ValidateProcess refuses a process that cannot be started as it is described.
func ValidateProcess(process *specs.Process) error {
	const noID = ^uint32(0) // setresuid would leave the id unchanged, and so the process would stay root
	user := process.User
	switch {
	case len(process.Args) == 0:
		return errors.New("process.args must not be empty")
	case !path.IsAbs(process.Cwd):
		return fmt.Errorf("process.cwd must be an absolute path, not %q", process.Cwd)
	case user.UID == noID || user.GID == noID || slices.Contains(user.AdditionalGids, noID) && !keepsGroups(user):
		return fmt.Errorf("%d is not a valid user or group id", noID)
	case process.ApparmorProfile != "" && process.ApparmorProfile != "unconfined" && !apparmor.IsEnabled():
		return errors.New("apparmor profile is specified in config, but AppArmor is disabled or not supported")
	case process.SelinuxLabel != "" && !SELinuxEnabled():
		return errors.New("selinux label is specified in config, but selinux is disabled or not supported")
	}
	for _, variable := range process.Env {
		if name, _, ok := strings.Cut(variable, "="); !ok || name == "" {
			return fmt.Errorf("invalid environment variable %q: it must be NAME=VALUE", variable)
		}
	}
	_, err := parseRlimits(process.Rlimits)
	return errors.Join(err, validateTuning(process))
}

// SELinuxEnabled reports whether the host has SELinux.
func SELinuxEnabled() bool {
	var stat unix.Statfs_t
	return unix.Statfs("/sys/fs/selinux", &stat) == nil && uint32(stat.Type) == unix.SELINUX_MAGIC
}
