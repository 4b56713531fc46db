package engine

import (
	"github.com/opencontainers/runtime-spec/specs-go/features"

	"github.com/lockrun/lockrun/internal/seccomp"
	"github.com/lockrun/lockrun/internal/sys/keys"
)

// Features lists what the engine can do with a spec's linux section.
func Features() *features.Linux {
	yes, no := new(true), new(false)
	return &features.Linux{
		Namespaces:      keys.Sorted(namespaceKinds),
		Capabilities:    capabilityNames,
		Cgroup:          &features.Cgroup{V1: yes, V2: yes, Systemd: yes, SystemdUser: yes, Rdma: yes},
		Seccomp:         seccomp.Features(),
		Apparmor:        &features.Apparmor{Enabled: yes},
		Selinux:         &features.Selinux{Enabled: yes},
		IntelRdt:        &features.IntelRdt{Enabled: no, Schemata: no, Monitoring: no},
		MemoryPolicy:    &features.MemoryPolicy{Modes: keys.Sorted(memoryPolicyModes), Flags: keys.Sorted(memoryPolicyFlags)},
		MountExtensions: &features.MountExtensions{IDMap: &features.IDMap{Enabled: yes}},
		NetDevices:      &features.NetDevices{Enabled: yes},
	}
}
