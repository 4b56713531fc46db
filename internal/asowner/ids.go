package asowner

import (
	"os/exec"
	"strconv"

	"github.com/moby/sys/user"
	"github.com/opencontainers/runtime-spec/specs-go"
)

// SubordinateIDs returns an ordinary user's first ranges in /etc/subuid and /etc/subgid, or none if
// either is missing or cannot be mapped.
func SubordinateIDs(uid uint32) (uids, gids user.SubID) {
	account, _ := user.LookupUid(int(uid))
	first := func(file, helper string) user.SubID {
		ranges, _ := user.ParseSubIDFileFilter(file, func(ids user.SubID) bool {
			return ids.Count > 0 && (ids.Name == strconv.Itoa(int(uid)) || ids.Name != "" && ids.Name == account.Name)
		})
		if len(ranges) == 0 {
			return user.SubID{}
		}
		if _, err := exec.LookPath(helper); err != nil {
			return user.SubID{}
		}
		return ranges[0]
	}
	if uids, gids = first("/etc/subuid", "newuidmap"), first("/etc/subgid", "newgidmap"); uids.Count == 0 || gids.Count == 0 {
		return user.SubID{}, user.SubID{}
	}
	return uids, gids
}

// Mapping gives id to hostID, and every other id from 0 up a subordinate one while they last.
// With id 0 that is the layout of an ordinary user's stored files, as of other rootless tools.
func Mapping(id, hostID uint32, subordinate user.SubID) []specs.LinuxIDMapping {
	mappings := []specs.LinuxIDMapping{{ContainerID: id, HostID: hostID, Size: 1}}
	first, count := uint32(subordinate.SubID), uint32(subordinate.Count)
	below := min(id, count)
	if below > 0 {
		mappings = append(mappings, specs.LinuxIDMapping{HostID: first, Size: below})
	}
	if count > below {
		mappings = append(mappings, specs.LinuxIDMapping{ContainerID: id + 1, HostID: first + below, Size: count - below})
	}
	return mappings
}
