package event

import (
	"fmt"
	"strings"
)

// The OCI runtime logs these as warnings. Most report a part of a config that has no effect.

// UnknownFieldIgnored reports the first JSON field that the runtime specification does not define.
type UnknownFieldIgnored struct{ Err error }

func (e UnknownFieldIgnored) Message() string {
	return "ignoring a field that the runtime specification does not define (" + e.Err.Error() + ")"
}

// WindowsFieldsIgnored reports fields of a process that only Windows has.
type WindowsFieldsIgnored struct{}

func (WindowsFieldsIgnored) Message() string {
	return "process.user.username and process.commandLine are for Windows, and are ignored"
}

// MountLabelIgnored reports an SELinux label for mounts on a host without SELinux.
type MountLabelIgnored struct{}

func (MountLabelIgnored) Message() string {
	return "linux.mountLabel is ignored: this host has no SELinux"
}

// BindOptionsIgnored reports filesystem options on a bind mount.
type BindOptionsIgnored struct {
	Destination string
	Options     []string
}

func (e BindOptionsIgnored) Message() string {
	return "mount " + e.Destination + ": the options " + strings.Join(e.Options, ",") + " mean nothing for a bind mount"
}

// CapabilitiesIgnored reports capabilities that lockrun does not know. The words are runc's.
type CapabilitiesIgnored struct{ Names []string }

func (e CapabilitiesIgnored) Message() string {
	return fmt.Sprintf("ignoring unknown or unavailable capabilities: %v", e.Names)
}

// AmbientCapabilityIgnored reports an ambient capability that the kernel would refuse. The first words are runc's.
type AmbientCapabilityIgnored struct{ Name string }

func (e AmbientCapabilityIgnored) Message() string {
	return "can't raise ambient capability " + e.Name + ": it is not both permitted and inheritable"
}

// DeviceRulesNotUpdated reports that `update` was given device rules other than the container's.
type DeviceRulesNotUpdated struct{}

func (DeviceRulesNotUpdated) Message() string {
	return "device rules cannot be updated, and stay as they are"
}

// ProcessesUntracked reports a container whose processes, beyond the first, cannot be found. "Such" to "discouraged" are runc's words.
type ProcessesUntracked struct{}

func (ProcessesUntracked) Message() string {
	return "the container has neither a pid namespace nor a cgroup of its own. " +
		"Such configuration is strongly discouraged, because kill and delete reach only its first process"
}

// UseHierarchyIgnored reports a request to turn off hierarchical memory accounting.
type UseHierarchyIgnored struct{}

func (UseHierarchyIgnored) Message() string {
	return "memory.useHierarchy cannot be turned off, and is ignored"
}

// Cgroup1SettingIgnored reports a resource setting that only cgroup v1 has, on a host with v2.
type Cgroup1SettingIgnored struct{ Name string }

func (e Cgroup1SettingIgnored) Message() string {
	return e.Name + " does not exist in cgroup v2, and is ignored"
}

// TruncateUnrestricted reports a Landlock policy for files on a kernel that cannot restrict truncate(2).
type TruncateUnrestricted struct{}

func (TruncateUnrestricted) Message() string {
	return "before Linux 6.2, Landlock cannot stop truncate(2) outside the policy's write paths"
}

// LandlockPathsMissing reports paths of a Landlock policy that do not exist in the container.
type LandlockPathsMissing struct{ Paths []string }

func (e LandlockPathsMissing) Message() string {
	return "the Landlock policy allows nothing at paths that the container lacks: " + strings.Join(e.Paths, ", ")
}

// LandlockRightsUnsupported reports rights in process.landlock that the kernel cannot restrict.
type LandlockRightsUnsupported struct {
	ABI    int
	Rights []string
}

func (e LandlockRightsUnsupported) Message() string {
	return fmt.Sprintf("process.landlock: this kernel's Landlock ABI %d cannot handle %v", e.ABI, e.Rights)
}
