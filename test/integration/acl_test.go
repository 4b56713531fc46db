package integration

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/fstree/acl"
	"github.com/lockrun/lockrun/test/testbed"
)

// groupDenied is an ACL that makes a file's mode read 660, although the owning group has no rights.
// It names a group that exists in each of the caller's sandboxes.
func groupDenied(gid int) acl.List {
	text := fmt.Sprintf("user::rw-,group::---,group:%d:rw-,mask::rw-,other::---", gid)
	return acl.InTar(map[string]string{"SCHILY.acl.access": text}, acl.Access)
}

func (c *caller) setACL(name, attribute string, list acl.List) {
	c.t.Helper()
	err := unix.Setxattr(c.path(name), attribute, list, 0)
	if errors.Is(err, unix.ENOTSUP) {
		c.t.Skip("TMPDIR has no ACLs")
	}
	testbed.Must(c.t, err)
}

func (c *caller) wantACL(name, attribute string, want acl.List) {
	c.t.Helper()
	if got, err := fstree.ReadACL(unix.AT_FDCWD, c.path(name), attribute); err != nil || string(got) != string(want) {
		c.t.Errorf("%s has the %s %x, want %x: %v", name, attribute, got, want, err)
	}
}

// makeACLTree creates tree/secret, which has an ACL, and tree/plain, which has none. Their directory has a default ACL.
func (c *caller) makeACLTree(list acl.List) {
	c.write("tree/plain", "plain")
	c.setACL(c.write("tree/secret", "secret"), acl.Access, list)
	c.setACL("tree", acl.Default, list)
}

func (c *caller) wantACLTree(dir string, list acl.List) {
	c.t.Helper()
	c.wantACL(dir+"/secret", acl.Access, list)
	c.wantACL(dir+"/plain", acl.Access, nil)
	c.wantACL(dir, acl.Default, list)
}

func TestBoxFilesKeepACLs(t *testing.T) {
	skipInGuest(t)
	forKindsOfBox(t, func(c *caller, kind string, options []string) {
		list := groupDenied(os.Getegid())
		if kind == onImage {
			list = groupDenied(0)
		}
		c.makeACLTree(list)
		b := c.newBox(options...)
		c.box("cp", "tree", b.at("/tmp/tree")).prints("")
		b.feed("new", "write", "/tmp/tree/secret").prints("")
		b.feed("new", "write", "/tmp/tree/plain").prints("")
		b.feed(b.do("export", "/tmp").exits(0).Stdout, "import", "in").prints("")
		b.do("snapshot", "saved").exits(0)
		b.do("rollback", "saved").exits(0)
		next := c.nameBox()
		if kind == onImage {
			b.do("commit", "committed").exits(0)
			c.outside("$LOCKRUN image export committed > image.tar && $LOCKRUN image rm committed && $LOCKRUN image import image.tar committed").exits(0)
			c.t.Cleanup(func() { c.run("image", "rm", "committed") })
			next.do("create", "--image=committed").exits(0)
		} else {
			b.do("fork", next.name).exits(0)
		}
		c.box("cp", next.at("in/tree"), "back").prints("")
		c.wantACLTree("back", list)

		c.setenv("BOX", b.name)
		c.outside("$LOCKRUN box export $BOX in/tree | tar -xp; stat -c %a secret").prints("600\n")
	})
}

func TestACLThatCannotBeKeptNarrowsTheMode(t *testing.T) {
	skipInGuest(t)
	needMounts(t)
	c := newCaller(t)
	// Only tar's own host knows who this is.
	layer := testbed.Layer(t, "t/secret mode=664 xattr:x="+strings.Repeat("y", 60))
	record := "SCHILY.acl.access=user::rw-,user:bob:---,group::r--,mask::rw-,other::r--"
	old := "SCHILY.xattr.x=" + strings.Repeat("y", 60)
	layer = []byte(strings.Replace(string(layer), old, record+strings.Repeat(",", len(old)-len(record)), 1))
	c.importImage("{}", layer)
	b := c.newBox("--image=app")
	b.feed(string(layer), "import", "/in").prints("")
	b.exec("stat -c %a /t/secret /in/t/secret").prints("600\n600\n")
}

func TestCowKeepsACLs(t *testing.T) {
	skipInGuest(t)
	inRunAndBox(t, "", func(c cowCaller, open func(...string) cowSession) {
		list := groupDenied(os.Getegid())
		c.makeACLTree(list)
		s := open()
		s.do("echo more | tee -a tree/secret >> tree/plain")
		s.apply().exits(0)
		c.wantACLTree("tree", list)

		s = open()
		s.do("mv tree moved")
		s.apply().exits(0)
		c.wantACLTree("moved", list)
	})
}
