package sandbox

import (
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"
)

type mapping = specs.LinuxIDMapping

// mappings take the ids inside a sandbox, or on the disk beneath an id-mapped mount, to the host's.
type mappings []mapping

const unmapped = ^uint32(0)

func (all mappings) toHost(id uint32) uint32 {
	for _, m := range all {
		if id >= m.ContainerID && id-m.ContainerID < m.Size {
			return m.HostID + id - m.ContainerID
		}
	}
	return unmapped
}

func (all mappings) has(id uint32) bool { return all.toHost(id) != unmapped }

// several reports whether there is more than one id.
func (all mappings) several() bool { return len(all) > 1 || all[0].Size > 1 }

// exchange gives each of two ids what the other had, which may be nothing.
func (all mappings) exchange(a, b uint32) mappings {
	if a == b {
		return all
	}
	exchanged := append(all.without(a).without(b),
		mapping{ContainerID: a, HostID: all.toHost(b), Size: 1}, mapping{ContainerID: b, HostID: all.toHost(a), Size: 1})
	return slices.DeleteFunc(exchanged, func(m mapping) bool { return m.HostID == unmapped || m.Size == 0 })
}

func (all mappings) without(id uint32) (rest mappings) {
	for _, m := range all {
		before := id - m.ContainerID
		if id < m.ContainerID || before >= m.Size {
			rest = append(rest, m)
			continue
		}
		rest = append(rest, mapping{ContainerID: m.ContainerID, HostID: m.HostID, Size: before},
			mapping{ContainerID: id + 1, HostID: m.HostID + before + 1, Size: m.Size - before - 1})
	}
	return rest
}

// mappingFor makes the files of one owner the sandbox's own, and leaves every other id as it is.
func mappingFor(owner, hostID uint32) mappings {
	all := mappings{{ContainerID: owner, HostID: hostID, Size: 1}}
	if below := min(owner, spareIDs); below > 0 {
		all = append(all, mapping{Size: below})
	}
	if owner < spareIDs-1 {
		all = append(all, mapping{ContainerID: owner + 1, HostID: owner + 1, Size: spareIDs - owner - 1})
	}
	return all
}
