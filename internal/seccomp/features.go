package seccomp

import (
	"runtime"

	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/opencontainers/runtime-spec/specs-go/features"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/keys"
)

// Features lists what profiles may use.
func Features() *features.Seccomp {
	known := &features.Seccomp{Enabled: new(true), Actions: keys.Sorted(actions), Operators: keys.Sorted(operators), KnownFlags: keys.Sorted(flagBits)}
	for _, abi := range machineABIs[runtime.GOARCH] {
		known.Archs = append(known.Archs, string(abi.name))
	}
	for _, name := range known.KnownFlags {
		// Given no program, a kernel that knows the flags gets as far as EFAULT.
		flags := flagBits[specs.LinuxSeccompFlag(name)] | unix.SECCOMP_FILTER_FLAG_NEW_LISTENER
		if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, uintptr(flags), 0); errno == unix.EFAULT {
			known.SupportedFlags = append(known.SupportedFlags, name)
		}
	}
	return known
}
