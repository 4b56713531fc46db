package identity

import (
	"strconv"
	"strings"
	"testing"
)

// An image's account files are hostile. No spelling of an id may wrap around to root's.
func FuzzAccounts(f *testing.F) {
	f.Add("guest:staff", "guest:x:1234:1234::/home/guest:/bin/sh\n", "staff:x:50:guest\n")
	f.Add("a", "a:x:4294967296:1::/:\na:x:1:-1::/:\n", "")
	f.Add("1:b", "a:x:1:1::/:\n", "b:x:-2:a\n")
	f.Fuzz(func(t *testing.T, text, passwd, group string) {
		files := Accounts(func(path string, _ int64) []byte {
			return []byte(map[string]string{"/etc/passwd": passwd, "/etc/group": group}[path])
		})
		found, err := files.Find(text)
		if err != nil {
			return
		}
		for _, id := range append(files.groupsOf(found, ""), found.UID, found.GID) {
			if id > maxID {
				t.Errorf("got the id %d", id)
			}
		}
		name, _, _ := strings.Cut(text, ":")
		if number, err := strconv.Atoi(name); found.UID == 0 && name != "root" && (err != nil || number != 0) {
			t.Error("became root")
		}
	})
}
