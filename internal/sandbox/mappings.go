package sandbox

import "github.com/opencontainers/runtime-spec/specs-go"

// mappingFor makes the files of one owner the sandbox's own, and leaves every other id as it is.
func mappingFor(owner, hostID uint32) []specs.LinuxIDMapping {
	mappings := []specs.LinuxIDMapping{{ContainerID: owner, HostID: hostID, Size: 1}}
	if below := min(owner, spareIDs); below > 0 {
		mappings = append(mappings, specs.LinuxIDMapping{Size: below})
	}
	if owner < spareIDs-1 {
		mappings = append(mappings, specs.LinuxIDMapping{ContainerID: owner + 1, HostID: owner + 1, Size: spareIDs - owner - 1})
	}
	return mappings
}
