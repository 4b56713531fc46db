package identity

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

// Account is a user as the sandbox knows it.
type Account struct {
	UID, GID    uint32
	name, group string
	// Home is "" if the user has no entry, or the entry names none.
	Home string
}

// Accounts is a user database. It returns the content of /etc/passwd or /etc/group, if that is at most maxSize bytes.
type Accounts func(path string, maxSize int64) []byte

// Find reads USER[:GROUP] as docker run does, except that an unlisted user's group is its own
// number, never root's.
func (a Accounts) Find(text string) (Account, error) {
	name, group, hasGroup := strings.Cut(text, ":")
	uid, numeric := parseID(name)
	found, listed := a.user(func(u user.User) bool { return numeric && u.Uid == int(uid) || !numeric && u.Name == name })
	switch {
	case listed:
	case numeric && uid == 0 || name == "root":
		found = Account{name: "root"}
	case numeric:
		found = Account{UID: uid, GID: uid, name: "user"}
	default:
		return found, fmt.Errorf("there is no user %q in /etc/passwd, and it is not an id from 0 to %d", name, maxID)
	}
	if !hasGroup {
		return found, nil
	}
	if found.GID, numeric = parseID(group); numeric {
		return found, nil
	}
	groups := a.groups(func(g user.Group) bool { return g.Name == group })
	if len(groups) == 0 || group == "" {
		return found, fmt.Errorf("there is no group %q in /etc/group, and it is not an id from 0 to %d", group, maxID)
	}
	found.GID, found.group = uint32(groups[0].Gid), group
	return found, nil
}

func isID(number int) bool { return number >= 0 && number <= maxID }

func parseID(text string) (uint32, bool) {
	id, err := strconv.ParseUint(text, 10, 31)
	return uint32(id), err == nil
}

func (a Accounts) user(match func(user.User) bool) (Account, bool) {
	// The parser reads a malformed id as 0.
	users, _ := user.ParsePasswdFilter(bytes.NewReader(a("/etc/passwd", maxPasswd)), func(u user.User) bool {
		return u.Name != "" && (u.Uid != 0 || u.Name == "root") && isID(u.Uid) && isID(u.Gid) && match(u)
	})
	if len(users) == 0 {
		return Account{}, false
	}
	found := Account{UID: uint32(users[0].Uid), GID: uint32(users[0].Gid), name: users[0].Name}
	if filepath.IsAbs(users[0].Home) {
		found.Home = filepath.Clean(users[0].Home)
	}
	return found, true
}

func (a Accounts) groups(match func(user.Group) bool) []user.Group {
	groups, _ := user.ParseGroupFilter(bytes.NewReader(a("/etc/group", maxPasswd)), func(g user.Group) bool { return isID(g.Gid) && match(g) })
	return groups
}

// groupsOf returns an account's supplementary groups. As with docker run, it has none if the text that named it gave a group.
func (a Accounts) groupsOf(account Account, text string) (gids []uint32) {
	if strings.Contains(text, ":") {
		return nil
	}
	for _, group := range a.groups(func(g user.Group) bool { return slices.Contains(g.List, account.name) }) {
		gids = append(gids, uint32(group.Gid))
	}
	return gids
}

// PasswdFile returns the /etc/passwd of a sandbox on the host's system. It names only the ids that the sandbox can see.
func (u Account) PasswdFile(home string) string {
	text := fmt.Sprintf("%s:x:%d:%d:%[1]s:%[4]s:/bin/sh\n", u.name, u.UID, u.GID, strings.NewReplacer(":", "", "\n", "").Replace(home))
	if u.UID != 0 {
		text += "root:x:0:0:root:/root:/bin/sh\n"
	}
	if u.UID != nobody {
		text += "nobody:x:65534:65534:nobody:/nonexistent:/bin/false\n"
	}
	return text
}

// GroupFile returns the /etc/group that goes with [Account.PasswdFile].
func (u Account) GroupFile() string {
	text := "root:x:0:\nnogroup:x:65534:\n"
	if u.GID != 0 && u.GID != nobody {
		name := u.group
		if name == "" {
			name = u.name
		}
		text += fmt.Sprintf("%s:x:%d:\n", name, u.GID)
	}
	return text
}
