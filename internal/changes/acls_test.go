package changes

import (
	"errors"
	"fmt"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/fstree/acl"
)

func aclOf(text string) acl.List {
	return acl.InTar(map[string]string{"SCHILY.acl.access": text}, acl.Access)
}

// sharedWith returns ACLs that differ in their user alone.
func sharedWith(uid int) acl.List {
	return aclOf(fmt.Sprintf("user::rw-,user:%d:rw-,group::---,mask::rw-,other::---", uid))
}

func setACL(t testing.TB, path, attribute string, list acl.List) {
	t.Helper()
	err := unix.Setxattr(path, attribute, list, 0)
	if errors.Is(err, unix.ENOTSUP) {
		t.Skip("TMPDIR has no ACLs")
	}
	must(t, err)
}

func (f *fixture) wantACL(name, attribute string, want acl.List) {
	f.t.Helper()
	got, err := fstree.ReadACL(unix.AT_FDCWD, f.host+"/"+name, attribute)
	must(f.t, err)
	f.same(name+"'s ACL", fmt.Sprintf("%x", got), fmt.Sprintf("%x", want))
}

func TestACLsThatLookAlikeKeepTheirUsers(t *testing.T) {
	for script, want := range map[string]map[string]int{
		`echo 1 >> a; echo 1 > new`: {"a": 1001, "new": 1003},
		`mv d e`:                    {"e/x": 1001, "e/sub/y": 1002},
	} {
		f := newHost(t, project+"; touch -d 2001-01-01 d/x")
		for name, uid := range map[string]int{"a": 1001, "d/x": 1001, "d/sub/y": 1002} {
			setACL(t, f.host+"/"+name, acl.Access, sharedWith(uid))
		}
		setACL(t, f.host, acl.Default, sharedWith(1003))
		f.tree.Manifest, f.tree.Since = f.top+"/manifest", Now()
		must(t, Copy(f.host, f.tree.Upper, f.tree.Manifest))
		f.inside(script)
		f.apply()
		for name, uid := range want {
			f.wantACL(name, acl.Access, sharedWith(uid))
		}
	}
}

func TestDefaultACLFromTheSandboxIsNotApplied(t *testing.T) {
	f := newCopy(t, project)
	f.inside(`mkdir new`)
	setACL(t, f.tree.Upper+"/new", acl.Default, aclOf("user::rwx,group::rwx,other::rwx"))
	f.apply()
	f.same("the mode of the host's next file", f.onHost(`touch new/later; stat -c %a new/later`), "644\n")
}

func TestFileWithTooManyAttributesToListIsAppliedWithItsACL(t *testing.T) {
	t.Setenv("TMPDIR", "/dev/shm") // ext4 has no room for so many
	f := newCopy(t, project)
	f.inside(`echo 1 > new`)
	private := aclOf("user::rw-,group::---,mask::rw-,other::---")
	setACL(t, f.tree.Upper+"/new", acl.Access, private)
	for i := range 300 {
		if err := unix.Setxattr(f.tree.Upper+"/new", fmt.Sprintf("user.%0240d", i), nil, 0); err != nil {
			t.Skip("/dev/shm cannot hold the attributes:", err)
		}
	}
	f.apply()
	f.wantACL("new", acl.Access, private)
}
