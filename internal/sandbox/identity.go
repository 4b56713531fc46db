package sandbox

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	securejoin "github.com/cyphar/filepath-securejoin"
	"github.com/moby/sys/user"
	"github.com/moby/sys/userns"

	"github.com/lockrun/lockrun/internal/asowner"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/view"
)

// spareIDs is the start of a range that neither distributions nor systemd allocate from. A root
// caller's sandbox runs as this plus lockrun's pid, so that it owns nothing and shares no per-user quota.
const spareIDs = 0x7100_0000

const (
	maxID     = 1<<31 - 1
	nobody    = 65534
	maxPasswd = 16 << 20
)

// identity is who the command is. Whatever its ids inside, files that it writes belong to the caller.
type identity struct {
	uid, gid             uint32
	name, group          string
	hostUID, hostGID     uint32
	callerUID, callerGID uint32
	// subordinateUIDs and subordinateGIDs are further ids that the caller may map, if the run has use for them.
	subordinateUIDs, subordinateGIDs user.SubID
	// home is the user's own, or "" to use the path of the caller's.
	home string
	// staysRootBecause says why a root caller's sandbox has no host id of its own.
	staysRootBecause string
}

func resolveUser(p policy.Policy) (identity, error) {
	uid, gid := uint32(os.Geteuid()), uint32(os.Getegid())
	id := identity{uid: uid, gid: gid, hostUID: uid, hostGID: gid, callerUID: uid, callerGID: gid}
	if uid == 0 {
		id.name, id.hostUID, id.hostGID = "root", spareIDs+uint32(os.Getpid()), spareIDs+uint32(os.Getpid())
		if userns.RunningInUserNS() {
			id.stayRoot("lockrun is in a user namespace, which cannot id-map mounts")
		}
	}
	accounts := accounts{root: p.Rootfs}
	if p.User != "" {
		if err := id.choose(p.User, accounts); err != nil {
			return id, fmt.Errorf("--user %s: %w", p.User, err)
		}
	}
	if uid != 0 && (p.User != "" || p.Rootfs != "") { // mapping them takes two more programs
		id.subordinateUIDs, id.subordinateGIDs = asowner.SubordinateIDs(uid)
	}
	if id.uid != 0 || p.Rootfs != "" {
		entry, found := accounts.user(func(u user.User) bool { return u.Uid == int(id.uid) })
		id.name = "user"
		if found {
			id.name = entry.Name
		}
		if p.Rootfs != "" {
			id.home = "/"
			if filepath.IsAbs(entry.Home) {
				id.home = filepath.Clean(entry.Home)
			}
		}
	}
	return id, nil
}

func (id *identity) stayRoot(because string) {
	id.stayCaller()
	id.staysRootBecause = because
}

func (id *identity) stayCaller() { id.hostUID, id.hostGID = id.callerUID, id.callerGID }

// choose reads USER[:GROUP] as docker run does, except that an unlisted user's group is its own
// number, never root's.
func (id *identity) choose(text string, accounts accounts) error {
	name, group, hasGroup := strings.Cut(text, ":")
	uid, numeric := parseID(name)
	entry, found := accounts.user(func(u user.User) bool { return numeric && u.Uid == int(uid) || !numeric && u.Name == name })
	switch {
	case found:
		id.uid, id.gid, id.name = uint32(entry.Uid), uint32(entry.Gid), entry.Name
	case numeric:
		id.uid, id.gid = uid, uid
	default:
		return fmt.Errorf("there is no user %q in /etc/passwd, and it is not an id from 0 to %d", name, maxID)
	}
	if !hasGroup {
		return nil
	}
	if id.gid, numeric = parseID(group); numeric {
		return nil
	}
	groups, _ := user.ParseGroupFilter(accounts.open("/etc/group"), func(g user.Group) bool { return g.Name == group })
	if len(groups) == 0 || group == "" {
		return fmt.Errorf("there is no group %q in /etc/group, and it is not an id from 0 to %d", group, maxID)
	}
	id.gid, id.group = uint32(groups[0].Gid), group
	return nil
}

func parseID(text string) (uint32, bool) {
	id, err := strconv.ParseUint(text, 10, 31)
	return uint32(id), err == nil
}

// accounts is the user database of a root filesystem, or with no root the host's.
type accounts struct{ root string }

func (a accounts) open(path string) *bytes.Reader {
	if a.root != "" {
		path, _ = securejoin.SecureJoin(a.root, path)
	}
	return bytes.NewReader(view.ReadRegular(path, maxPasswd))
}

func (a accounts) user(match func(user.User) bool) (user.User, bool) {
	// The parser reads a malformed id as 0.
	users, _ := user.ParsePasswdFilter(a.open("/etc/passwd"), func(u user.User) bool {
		return u.Name != "" && (u.Uid != 0 || u.Name == "root") && u.Uid >= 0 && u.Uid <= maxID && match(u)
	})
	if len(users) == 0 {
		return user.User{}, false
	}
	return users[0], true
}

// passwd and groups are the sandbox's account files. They name only the ids that it can see.
func (id identity) passwd(home string) string {
	text := fmt.Sprintf("%s:x:%d:%d:%[1]s:%[4]s:/bin/sh\n", id.name, id.uid, id.gid, strings.NewReplacer(":", "", "\n", "").Replace(home))
	if id.uid != 0 {
		text += "root:x:0:0:root:/root:/bin/sh\n"
	}
	if id.uid != nobody {
		text += "nobody:x:65534:65534:nobody:/nonexistent:/bin/false\n"
	}
	return text
}

func (id identity) groups() string {
	text := "root:x:0:\nnogroup:x:65534:\n"
	if id.gid != 0 && id.gid != nobody {
		name := id.group
		if name == "" {
			name = id.name
		}
		text += fmt.Sprintf("%s:x:%d:\n", name, id.gid)
	}
	return text
}
