package sandbox

import (
	"os/exec"
	"strconv"

	"github.com/moby/sys/user"
	"github.com/opencontainers/runtime-spec/specs-go"
)

// subordinateIDs returns an ordinary user's first ranges in /etc/subuid and /etc/subgid, or none if
// either is missing or cannot be mapped.
func subordinateIDs(uid uint32) (uids, gids user.SubID) {
	account, _ := accounts{}.user(func(u user.User) bool { return u.Uid == int(uid) })
	first := func(file, helper string) user.SubID {
		ranges, _ := user.ParseSubIDFileFilter(file, func(ids user.SubID) bool {
			return ids.Count > 0 && (ids.Name == strconv.Itoa(int(uid)) || ids.Name != "" && ids.Name == account.Name)
		})
		if _, err := exec.LookPath(helper); err != nil || len(ranges) == 0 {
			return user.SubID{}
		}
		return ranges[0]
	}
	if uids, gids = first("/etc/subuid", "newuidmap"), first("/etc/subgid", "newgidmap"); uids.Count == 0 || gids.Count == 0 {
		return user.SubID{}, user.SubID{}
	}
	return uids, gids
}

// namespaceMapping gives the command's id to hostID, and every other id from 0 up a subordinate one
// while they last. With id 0 that is the layout in which rootless tools unpack a root filesystem.
func namespaceMapping(id, hostID uint32, subordinate user.SubID) []specs.LinuxIDMapping {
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
