package sandbox

import (
	"bytes"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/user"
)

const (
	maxID     = 1<<31 - 1
	nobody    = 65534
	maxPasswd = 16 << 20
)

// account is a user as the sandbox knows it.
type account struct {
	uid, gid    uint32
	name, group string
	// home is "" if the user has no entry, or the entry names none.
	home string
}

// accounts reads a file of a user database.
type accounts func(path string) []byte

// find reads USER[:GROUP] as docker run does, except that an unlisted user's group is its own
// number, never root's.
func (a accounts) find(text string) (account, error) {
	name, group, hasGroup := strings.Cut(text, ":")
	uid, numeric := parseID(name)
	found, listed := a.user(func(u user.User) bool { return numeric && u.Uid == int(uid) || !numeric && u.Name == name })
	switch {
	case listed:
	case numeric && uid == 0 || name == "root":
		found = account{name: "root"}
	case numeric:
		found = account{uid: uid, gid: uid, name: "user"}
	default:
		return found, fmt.Errorf("there is no user %q in /etc/passwd, and it is not an id from 0 to %d", name, maxID)
	}
	if !hasGroup {
		return found, nil
	}
	if found.gid, numeric = parseID(group); numeric {
		return found, nil
	}
	groups := a.groups(func(g user.Group) bool { return g.Name == group })
	if len(groups) == 0 || group == "" {
		return found, fmt.Errorf("there is no group %q in /etc/group, and it is not an id from 0 to %d", group, maxID)
	}
	found.gid, found.group = uint32(groups[0].Gid), group
	return found, nil
}

func isID(number int) bool { return number >= 0 && number <= maxID }

func parseID(text string) (uint32, bool) {
	id, err := strconv.ParseUint(text, 10, 31)
	return uint32(id), err == nil
}

func (a accounts) user(match func(user.User) bool) (account, bool) {
	// The parser reads a malformed id as 0.
	users, _ := user.ParsePasswdFilter(bytes.NewReader(a("/etc/passwd")), func(u user.User) bool {
		return u.Name != "" && (u.Uid != 0 || u.Name == "root") && isID(u.Uid) && isID(u.Gid) && match(u)
	})
	if len(users) == 0 {
		return account{}, false
	}
	found := account{uid: uint32(users[0].Uid), gid: uint32(users[0].Gid), name: users[0].Name}
	if filepath.IsAbs(users[0].Home) {
		found.home = filepath.Clean(users[0].Home)
	}
	return found, true
}

func (a accounts) groups(match func(user.Group) bool) []user.Group {
	groups, _ := user.ParseGroupFilter(bytes.NewReader(a("/etc/group")), func(g user.Group) bool { return isID(g.Gid) && match(g) })
	return groups
}

// memberships returns the further groups that list a user.
func (a accounts) memberships(name string) (gids []uint32) {
	for _, group := range a.groups(func(g user.Group) bool { return slices.Contains(g.List, name) }) {
		gids = append(gids, uint32(group.Gid))
	}
	return gids
}

// passwd and groups are the account files of a sandbox on the host's system. They name only the ids that it can see.
func (u account) passwd(home string) string {
	text := fmt.Sprintf("%s:x:%d:%d:%[1]s:%[4]s:/bin/sh\n", u.name, u.uid, u.gid, strings.NewReplacer(":", "", "\n", "").Replace(home))
	if u.uid != 0 {
		text += "root:x:0:0:root:/root:/bin/sh\n"
	}
	if u.uid != nobody {
		text += "nobody:x:65534:65534:nobody:/nonexistent:/bin/false\n"
	}
	return text
}

func (u account) groups() string {
	text := "root:x:0:\nnogroup:x:65534:\n"
	if u.gid != 0 && u.gid != nobody {
		name := u.group
		if name == "" {
			name = u.name
		}
		text += fmt.Sprintf("%s:x:%d:\n", name, u.gid)
	}
	return text
}
