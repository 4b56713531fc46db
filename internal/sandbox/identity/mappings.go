package identity

import (
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"
)

type mapping = specs.LinuxIDMapping

// Mappings take the ids inside a sandbox, or on the disk beneath an id-mapped mount, to the host's.
type Mappings []mapping

const unmapped = ^uint32(0)

// ToHost returns the host's id for one inside.
func (all Mappings) ToHost(id uint32) uint32 {
	for _, m := range all {
		if id >= m.ContainerID && id-m.ContainerID < m.Size {
			return m.HostID + id - m.ContainerID
		}
	}
	return unmapped
}

// Has reports whether an id inside is mapped.
func (all Mappings) Has(id uint32) bool { return all.ToHost(id) != unmapped }

// HasSeveral reports whether there is more than one id.
func (all Mappings) HasSeveral() bool { return len(all) > 1 || all[0].Size > 1 }

// Exchange gives each of two ids what the other had, which may be nothing.
func (all Mappings) Exchange(a, b uint32) Mappings {
	if a == b {
		return all
	}
	exchanged := append(all.without(a).without(b),
		mapping{ContainerID: a, HostID: all.ToHost(b), Size: 1}, mapping{ContainerID: b, HostID: all.ToHost(a), Size: 1})
	return slices.DeleteFunc(exchanged, func(m mapping) bool { return m.HostID == unmapped || m.Size == 0 })
}

func (all Mappings) without(id uint32) (rest Mappings) {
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

// MappingFor makes the files of one owner the sandbox's own, and leaves every other id as it is.
// A hostID that is not a spare one may own files too, and those become the owner's.
func MappingFor(owner, hostID uint32) Mappings {
	if hostID < spareIDs {
		return Mappings{{Size: spareIDs}}.Exchange(owner, hostID)
	}
	all := Mappings{{ContainerID: owner, HostID: hostID, Size: 1}}
	if below := min(owner, spareIDs); below > 0 {
		all = append(all, mapping{Size: below})
	}
	if owner < spareIDs-1 {
		all = append(all, mapping{ContainerID: owner + 1, HostID: owner + 1, Size: spareIDs - owner - 1})
	}
	return all
}
