package rootfs

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
)

// emulatedProcFiles may be mounted over: tools such as lxcfs do, and nothing relies on them for security.
var emulatedProcFiles = []string{
	"/proc/cpuinfo", "/proc/diskstats", "/proc/loadavg", "/proc/meminfo", "/proc/slabinfo", "/proc/stat",
	"/proc/swaps", "/proc/uptime", "/proc/sys/crypto/fips_enabled", "/proc/sys/kernel/ns_last_pid",
}

// Validate refuses mounts and devices that cannot be set up safely.
func Validate(spec *specs.Spec, events event.Sink) error {
	if name := spec.Linux.RootfsPropagation; name != "" && propagations[name] == 0 {
		return fmt.Errorf("rootfsPropagation %q is not supported", name)
	}
	for _, spec := range spec.Mounts {
		if spec.Destination == "" {
			return errors.New("a mount has no destination")
		}
		if err := validateMount(parseMount(spec), events); err != nil {
			return err
		}
	}
	for _, device := range spec.Linux.Devices {
		if deviceKinds[device.Type] == 0 {
			return fmt.Errorf("device %s: unknown type %q", device.Path, device.Type)
		}
	}
	return nil
}

func validateMount(m mount, events event.Sink) error {
	bind := m.has(unix.MS_BIND)
	switch {
	case m.Destination == "/":
		return mountError(m, "a mount cannot be on the top of rootfs")
	case m.Destination == "/proc" && m.Type != "proc" && !m.has(unix.MS_REMOUNT) && (!bind || !isProcfs(m.Source)):
		return mountError(m, "it cannot be mounted because it is not of type proc")
	case strings.HasPrefix(m.Destination, "/proc/") && !slices.Contains(emulatedProcFiles, m.Destination):
		return mountError(m, "it cannot be mounted because it is inside /proc")
	case m.idmap && !bind:
		return mountError(m, "id-mapped mounts are supported only for bind mounts")
	case m.copyUp && m.Type != "tmpfs":
		return mountError(m, "tmpcopyup is supported only for tmpfs")
	case bind && m.Source == "" && !m.has(unix.MS_REMOUNT):
		return mountError(m, "a bind mount needs a source")
	case bind && len(m.data) > 0:
		events.Emit(event.BindOptionsIgnored{Destination: m.Destination, Options: m.data})
	}
	return nil
}

func isProcfs(path string) bool {
	var stat unix.Statfs_t
	return unix.Statfs(path, &stat) == nil && stat.Type == unix.PROC_SUPER_MAGIC
}
