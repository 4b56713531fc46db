package seccomp

import (
	"runtime"

	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/opencontainers/runtime-spec/specs-go/features"

	"github.com/lockrun/lockrun/internal/sys/keys"
)

// Features lists what profiles may use.
func Features() *features.Seccomp {
	known := &features.Seccomp{Enabled: new(true), Actions: keys.Sorted(actions), Operators: keys.Sorted(operators), KnownFlags: keys.Sorted(flagBits)}
	for _, abi := range machineABIs[runtime.GOARCH] {
		known.Archs = append(known.Archs, string(abi.name))
	}
	for _, name := range known.KnownFlags {
		if kernelSupports(flagBits[specs.LinuxSeccompFlag(name)]) {
			known.SupportedFlags = append(known.SupportedFlags, name)
		}
	}
	return known
}
