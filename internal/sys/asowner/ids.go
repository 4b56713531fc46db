package asowner

import (
	"os/exec"
	"slices"
	"strconv"

	"github.com/moby/sys/user"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

// SubordinateIDs returns an ordinary user's first ranges in /etc/subuid and /etc/subgid, or none if
// either is missing or cannot be mapped.
func SubordinateIDs(uid uint32) (uids, gids user.SubID) {
	account, _ := user.LookupUid(int(uid))
	first := func(file, helper, ownMap string) user.SubID {
		ranges, _ := user.ParseSubIDFileFilter(file, func(ids user.SubID) bool {
			return ids.Count > 0 && (ids.Name == strconv.Itoa(int(uid)) || ids.Name != "" && ids.Name == account.Name)
		})
		if len(ranges) == 0 {
			return user.SubID{}
		}
		if _, err := exec.LookPath(helper); err != nil || !canMap(ranges[0], ownMap) {
			return user.SubID{}
		}
		return ranges[0]
	}
	uids, gids = first("/etc/subuid", "newuidmap", "/proc/self/uid_map"), first("/etc/subgid", "newgidmap", "/proc/self/gid_map")
	if uids.Count == 0 || gids.Count == 0 {
		return user.SubID{}, user.SubID{}
	}
	return uids, gids
}

// canMap is false where a setuid helper gains nothing, or in a user namespace that lacks the range.
func canMap(ids user.SubID, ownMap string) bool {
	noNewPrivileges, _ := unix.PrctlRetInt(unix.PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0)
	known, _ := user.ParseIDMapFile(ownMap)
	return noNewPrivileges != 1 && slices.ContainsFunc(known, func(m user.IDMap) bool {
		return m.ID <= ids.SubID && ids.SubID+ids.Count <= m.ID+m.Count
	})
}

// Mapping maps id to hostID, and the other ids from 0 up to subordinate ones, as far as those go.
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
