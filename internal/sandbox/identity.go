package sandbox

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/user"
	"github.com/moby/sys/userns"

	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/sys/asowner"
)

// A root caller's sandbox runs under ids that neither distributions nor systemd allocate, chosen by
// lockrun's pid, so that it owns nothing and shares no per-user quota.
const (
	spareIDs = 0x7100_0000
	// A sandbox with many users gets one of the ranges from spareRanges up.
	spareRanges, rangeCount, rangeSize = 0x7200_0000, 3000, 1 << 16
)

// identity is who the command is. Whatever its ids inside, files that it writes to shared paths belong to the caller.
type identity struct {
	account
	// moreGroups are those that list the user in a root filesystem of its own.
	moreGroups           []uint32
	callerUID, callerGID uint32
	// uids and gids map the sandbox's ids to the host's.
	uids, gids mappings
	// many: it has use for ids besides the command's. stored: its root has files of ids that it must keep.
	many, stored bool
	// writesShares: the command must be the caller on the host, where no id-mapped mount stands in for that.
	writesShares bool
	// spare: it has ids of its own, and so needs id-mapped mounts.
	spare bool
	// staysRootBecause says why a root caller's sandbox has none.
	staysRootBecause string
}

func resolveUser(p policy.Policy, root *ownRoot, box bool) (identity, error) {
	uid, gid := uint32(os.Geteuid()), uint32(os.Getegid())
	id := identity{
		account: account{uid: uid, gid: gid, name: "root"}, callerUID: uid, callerGID: gid,
		many: root != nil || box || len(p.Cow) > 0 && uid == 0, stored: p.Image != "" || root != nil && uid == 0,
		writesShares: len(p.Write)+len(p.Cow) > 0,
	}
	if err := id.choose(p, root); err != nil {
		return id, err
	}
	switch {
	case uid != 0:
		var uids, gids user.SubID
		if id.many || p.User != "" { // mapping them takes two more programs
			uids, gids = asowner.SubordinateIDs(uid)
		}
		id.mapToCaller(uids, gids)
	case userns.RunningInUserNS():
		id.stayRoot("lockrun is in a user namespace, which cannot id-map mounts")
	default:
		id.spare, id.uids, id.gids = true, id.spareMappings(id.uid), id.spareMappings(id.gid)
	}
	return id, nil
}

func (id *identity) choose(p policy.Policy, root *ownRoot) (err error) {
	text, source := p.User, "--user"
	switch {
	case text != "":
	case p.Image != "":
		text, source = cmp.Or(root.config.User, "0"), "the image's user"
	case id.uid == 0 && root == nil:
		return nil
	default:
		text = strconv.Itoa(int(id.uid)) + ":" + strconv.Itoa(int(id.gid))
	}
	accounts := root.accounts()
	if id.account, err = accounts.find(text); err != nil {
		return fmt.Errorf("%s %s: %w", source, text, err)
	}
	switch {
	case root == nil:
		id.home = "" // the path of the caller's
	case id.uid == 0 && id.home == "" && root.canLiveIn("/root"):
		id.home = "/root"
	case !root.canLiveIn(id.home):
		id.home = "/"
	}
	if root != nil && !strings.Contains(text, ":") {
		id.moreGroups = accounts.memberships(id.name)
	}
	return nil
}

func (id identity) spareMappings(inside uint32) mappings {
	pid := uint32(os.Getpid())
	var all mappings
	if id.many {
		all = mappings{{HostID: spareRanges + pid%rangeCount*rangeSize, Size: rangeSize}}
	}
	if !all.has(inside) {
		all = append(all, mapping{ContainerID: inside, HostID: spareIDs + pid, Size: 1})
	}
	return all
}

// mapToCaller gives the sandbox the caller's ids, and further ones that the caller may map.
func (id *identity) mapToCaller(uids, gids user.SubID) {
	build := func(inside, caller uint32, further user.SubID) mappings {
		if !id.stored && id.callerUID != 0 {
			return asowner.Mapping(inside, caller, further)
		}
		all := mappings(asowner.Mapping(0, caller, further))
		if !id.stored || id.writesShares || !all.has(inside) {
			return all.exchange(0, inside)
		}
		return all
	}
	id.spare, id.uids, id.gids = false, build(id.uid, id.callerUID, uids), build(id.gid, id.callerGID, gids)
}

func (id *identity) stayRoot(because string) {
	var uids, gids user.SubID
	if id.many {
		uids, gids = idsAfterRoot("/proc/self/uid_map"), idsAfterRoot("/proc/self/gid_map")
	}
	id.mapToCaller(uids, gids)
	if id.callerGID != 0 { // it may be among the further ones
		id.gids = asowner.Mapping(id.gid, id.callerGID, user.SubID{})
	}
	id.staysRootBecause = because
}

// idsAfterRoot returns the ids from 1 up that lockrun's own user namespace has.
func idsAfterRoot(mapFile string) user.SubID {
	ranges, _ := user.ParseIDMapFile(mapFile)
	for _, r := range ranges {
		if r.ID <= 1 && r.ID+r.Count > 1 {
			return user.SubID{SubID: 1, Count: min(r.ID+r.Count, rangeSize) - 1}
		}
	}
	return user.SubID{}
}

// stayCaller is for a sandbox without a user namespace.
func (id *identity) stayCaller() {
	id.spare = false
	id.uids, id.gids = asowner.Mapping(id.uid, id.callerUID, user.SubID{}), asowner.Mapping(id.gid, id.callerGID, user.SubID{})
}

// isCaller reports whether the command is the caller on the host.
func (id identity) isCaller() bool { return id.uids.toHost(id.uid) == id.callerUID }

// canBeHostRoot reports whether the host's root is one of the sandbox's users.
func (id identity) canBeHostRoot() bool { return id.callerUID == 0 && !id.spare }

// top returns the ids inside that own the top of the root filesystem.
func (id identity) top() (uid, gid uint32) {
	if (id.stored || id.spare) && id.uids.has(0) && id.gids.has(0) {
		return 0, 0
	}
	return id.uid, id.gid
}

// knownGroups leaves out those that the user namespace lacks.
func (id identity) knownGroups(gids []uint32) []uint32 {
	return slices.DeleteFunc(slices.Clone(gids), func(gid uint32) bool { return !id.gids.has(gid) })
}
