// Package identity decides who a sandbox's command is, inside the sandbox and on the host.
package identity

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"

	"github.com/moby/sys/user"
	"github.com/moby/sys/userns"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/sandbox/sysroot"
	"github.com/lockrun/lockrun/internal/sys/asowner"
)

// A root caller's sandbox runs under ids that neither distributions nor systemd allocate, chosen by
// lockrun's pid, so that it owns nothing and shares no per-user quota.
const (
	spareIDs = 0x7100_0000
	// A sandbox with many users gets one of the ranges from spareRanges up.
	spareRanges, rangeCount, rangeSize = 0x7200_0000, 3000, 1 << 16
)

// User is who the command is. Whatever its ids inside, the files that it writes to shared paths belong to the caller.
type User struct {
	Account
	// Groups are the supplementary groups that list the user in a root filesystem of its own.
	Groups               []uint32
	CallerUID, CallerGID uint32
	// UIDs and GIDs map the sandbox's ids to the host's.
	UIDs, GIDs Mappings
	// HasSpareIDs is set if the sandbox has host ids of its own, and so needs id-mapped mounts.
	HasSpareIDs bool
	// AsHostRoot says why a root caller's sandbox has none.
	AsHostRoot *event.RunsAsHostRoot
	// HasUnmappedLayers is set once overlayfs has refused the id-mapped layers that spare ids need.
	HasUnmappedLayers bool

	// wantsManyIDs is set if the sandbox has use for ids besides the command's.
	wantsManyIDs bool
	// keepsStoredIDs is set if the files of its root filesystem have owners that must stay as they are.
	keepsStoredIDs bool
	// writesShares is set if the command must be the caller on the host, unless an id-mapped mount makes it so.
	writesShares bool
}

// Resolve finds the policy's user in the root filesystem, and maps it to the host.
func Resolve(p policy.Policy, root *sysroot.Root, isBox bool) (User, error) {
	uid, gid := uint32(os.Geteuid()), uint32(os.Getegid())
	id := User{
		Account: Account{UID: uid, GID: gid, name: "root"}, CallerUID: uid, CallerGID: gid,
		wantsManyIDs: root != nil || isBox || len(p.Cow) > 0 && uid == 0, keepsStoredIDs: p.Image != "" || root != nil && uid == 0,
		writesShares: p.WritesToHost() || len(p.Cow) > 0 || p.HasDevices(),
	}
	if err := id.choose(p, root); err != nil {
		return id, err
	}
	switch {
	case uid != 0:
		var uids, gids user.SubID
		if id.wantsManyIDs || p.User != "" { // mapping them takes two more programs
			uids, gids = asowner.SubordinateIDs(uid)
		}
		id.mapToCaller(uids, gids)
	case userns.RunningInUserNS():
		id.StayRoot("")
	default:
		id.HasSpareIDs, id.UIDs, id.GIDs = true, id.spareMappings(id.UID), id.spareMappings(id.GID)
	}
	return id, nil
}

func (id *User) choose(p policy.Policy, root *sysroot.Root) (err error) {
	text, source := p.User, "--user"
	switch {
	case text != "":
	case p.Image != "":
		text, source = cmp.Or(root.Config.User, "0"), "the image's user"
	case id.UID == 0 && root == nil:
		return nil
	default:
		text = strconv.Itoa(int(id.UID)) + ":" + strconv.Itoa(int(id.GID))
	}
	accounts := Accounts(root.ReadFile)
	if id.Account, err = accounts.Find(text); err != nil {
		return fmt.Errorf("%s %s: %w", source, text, err)
	}
	switch {
	case root == nil:
		id.Home = "" // it gets the path of the caller's
	case id.UID == 0 && id.Home == "" && root.CanBeHome("/root"):
		id.Home = "/root"
	case !root.CanBeHome(id.Home):
		id.Home = "/"
	}
	if root != nil {
		id.Groups = accounts.groupsOf(id.Account, text)
	}
	return nil
}

func (id User) spareMappings(inside uint32) Mappings {
	pid := uint32(os.Getpid())
	var all Mappings
	if id.wantsManyIDs {
		all = Mappings{{HostID: spareRanges + pid%rangeCount*rangeSize, Size: rangeSize}}
	}
	if !all.Has(inside) {
		all = append(all, mapping{ContainerID: inside, HostID: spareIDs + pid, Size: 1})
	}
	return all
}

// mapToCaller gives the sandbox the caller's ids, and further ones that the caller may map.
func (id *User) mapToCaller(uids, gids user.SubID) {
	build := func(inside, caller uint32, further user.SubID) Mappings {
		if !id.keepsStoredIDs && id.CallerUID != 0 {
			return asowner.Mapping(inside, caller, further)
		}
		all := Mappings(asowner.Mapping(0, caller, further))
		if !id.keepsStoredIDs || id.writesShares || !all.Has(inside) {
			return all.Exchange(0, inside)
		}
		return all
	}
	id.HasSpareIDs, id.UIDs, id.GIDs = false, build(id.UID, id.CallerUID, uids), build(id.GID, id.CallerGID, gids)
}

// StayRoot gives up the spare ids of a root caller's sandbox. unmappableSource is the path that cannot be
// id-mapped, or "" if no path can.
func (id *User) StayRoot(unmappableSource string) {
	var uids, gids user.SubID
	if id.wantsManyIDs {
		uids, gids = idsAfterRoot("/proc/self/uid_map"), idsAfterRoot("/proc/self/gid_map")
	}
	id.mapToCaller(uids, gids)
	if id.CallerGID != 0 { // it may be among the further ones
		id.GIDs = asowner.Mapping(id.GID, id.CallerGID, user.SubID{})
	}
	id.AsHostRoot = &event.RunsAsHostRoot{UnmappableSource: unmappableSource}
}

// StayRootForOverlays is like [User.StayRoot], for a kernel that can id-map a share but not an overlay's layer.
func (id *User) StayRootForOverlays() {
	id.StayRoot("")
	id.HasUnmappedLayers, id.AsHostRoot.UnmappableLayers = true, true
}

// SwapsIDs reports whether the command of a sandbox without spare ids has another user or group on the host than inside.
func (id User) SwapsIDs() bool {
	return id.UIDs.ToHost(id.UID) != id.UID || id.GIDs.ToHost(id.GID) != id.GID
}

// MapsOwner reports whether a share that has this owner needs an id-mapped mount, and can have one.
func (id User) MapsOwner(uid uint32) bool {
	return id.HasSpareIDs || id.AsHostRoot != nil && id.AsHostRoot.UnmappableLayers && uid != id.UIDs.ToHost(id.UID)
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

// StayCaller is for a sandbox without a user namespace.
func (id *User) StayCaller() {
	id.HasSpareIDs = false
	id.UIDs, id.GIDs = asowner.Mapping(id.UID, id.CallerUID, user.SubID{}), asowner.Mapping(id.GID, id.CallerGID, user.SubID{})
}

// IsCaller reports whether the command is the caller on the host.
func (id User) IsCaller() bool { return id.UIDs.ToHost(id.UID) == id.CallerUID }

// CanBeHostRoot reports whether the host's root is one of the sandbox's users.
func (id User) CanBeHostRoot() bool { return id.CallerUID == 0 && !id.HasSpareIDs }

// RootOwner returns the ids inside that own the top of the root filesystem.
func (id User) RootOwner() (uid, gid uint32) {
	if (id.keepsStoredIDs || id.HasSpareIDs) && id.UIDs.Has(0) && id.GIDs.Has(0) {
		return 0, 0
	}
	return id.UID, id.GID
}

// KnownGroups returns those of Groups that the user namespace maps.
func (id User) KnownGroups() []uint32 {
	return slices.DeleteFunc(slices.Clone(id.Groups), func(gid uint32) bool { return !id.GIDs.Has(gid) })
}

// Switch returns the user that --user names for one command of a box, or nil if that is the box's own.
// accounts are those of the box's own root filesystem, or nil if it has none.
func (id User) Switch(text string, accounts Accounts) (*User, error) {
	hasOwnRoot := accounts != nil
	if !hasOwnRoot {
		accounts = (*sysroot.Root)(nil).ReadFile
	}
	account, err := accounts.Find(text)
	if err != nil || account.UID == id.UID && account.GID == id.GID {
		return nil, err
	}
	if id.Account, id.Groups = account, nil; hasOwnRoot {
		id.Groups = accounts.groupsOf(account, text)
	}
	if !hasOwnRoot || id.Home == "" {
		id.Home = "/tmp"
	}
	return &id, nil
}

// CheckMapped fails if the user namespace lacks the user's ids.
func (id User) CheckMapped() error {
	switch {
	case !id.UIDs.HasSeveral() && id.UID == 0:
		return errors.New("this box has one user; make a box with -u root, or give the caller a range in /etc/subuid and /etc/subgid, and newuidmap (package uidmap)")
	case !id.UIDs.HasSeveral():
		return errors.New("this box has one user; more need a range for the caller in /etc/subuid and /etc/subgid, and newuidmap (package uidmap)")
	case !id.UIDs.Has(id.UID) || !id.GIDs.Has(id.GID):
		return errors.New("that is past the ids that this box has")
	}
	return nil
}
