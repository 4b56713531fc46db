package changes

import (
	"cmp"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/acl"
)

// acls are those of a file, a FIFO or a directory.
type acls struct {
	Access  acl.List `json:"acl,omitempty"`
	Default acl.List `json:"default_acl,omitempty"`
}

// withEntry calls work with a path that leads to an entry itself, and through no link.
func (d *dir) withEntry(name string, work func(path string) error) error {
	fd, err := unix.Openat(d.fd(), name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return work(procPath(fd))
}

func (d *dir) acls(name string, n node) (found acls, err error) {
	if d == nil || !n.exists() || n.isSymlink() {
		return found, nil
	}
	if size, err := unix.Llistxattr(d.entryPath(name), nil); err == nil && size == 0 {
		return found, nil
	}
	err = d.withEntry(name, func(path string) (err error) {
		if found.Access, err = acl.Read(path, acl.Access); err == nil && n.isDir() {
			found.Default, err = acl.Read(path, acl.Default)
		}
		return err
	})
	return found, err
}

// copyACLs gives an entry of a copy the original's, so that it still has them if the sandbox renames it.
func copyACLs(name string, n node, to, from *dir) error {
	found, err := from.acls(name, n)
	if errors.Is(err, unix.ENOENT) || found.Access == nil && found.Default == nil {
		return nil
	}
	return cmp.Or(err, to.withEntry(name, func(path string) error {
		_, err := acl.Give(path, n.bits(), found.Access, found.Default)
		return err
	}))
}

// noteACLs gives a step those of the sandbox's file. Their ids are the sandbox's, and mean nothing to the host.
func (st *step) noteACLs(upper *dir, name string) error {
	if st.Old.isDir() && st.New.isDir() {
		return nil
	}
	found, err := upper.acls(name, st.New)
	st.acls = acls{found.Access.WithoutIDs(), found.Default.WithoutIDs()}
	return err
}

// matchACLs finds the ids for the steps' ACLs. A renamed file's ACL has the shape of one that the host
// has on a path which goes. If several differ in their ids alone, none is chosen.
func (p treePlan) matchACLs() error {
	matches := map[string]acl.List{}
	for _, st := range p.Steps {
		for _, list := range []acl.List{st.Access, st.Default} {
			if !list.HasAllIDs() {
				matches[list.Shape()] = nil
			}
		}
	}
	if len(matches) == 0 {
		return nil
	}
	top, err := openTree(openShared, string(p.Dir), 0)
	if err != nil {
		return err
	}
	host := &cursor{here: top}
	defer host.close()
	for _, st := range p.Steps {
		parent, name, now, _ := host.look(st.path())
		found, _ := parent.acls(name, now) // without a match, an ACL is narrowed
		for _, list := range []acl.List{found.Access, found.Default} {
			switch match, wanted := matches[list.Shape()]; {
			case !wanted:
			case match == nil:
				matches[list.Shape()] = list
			case !match.NamesTheSame(list):
				delete(matches, list.Shape())
			}
		}
	}
	for i := range p.Steps {
		for _, list := range []*acl.List{&p.Steps[i].Access, &p.Steps[i].Default} {
			*list = list.WithIDsOf(matches[list.Shape()])
		}
	}
	return nil
}

// give sets them on a path that apply has made, and returns the mode for it. An ACL whose ids are not
// known stays as it was inherited if that has its shape, and is otherwise narrowed.
func (a acls) give(path string, mode uint32) uint32 {
	set := func(attribute string, list acl.List) bool {
		if list == nil || unix.Setxattr(path, attribute, list, 0) == nil {
			return true
		}
		if inherited, _ := acl.Read(path, attribute); inherited.Shape() == list.Shape() {
			return true
		}
		_ = unix.Setxattr(path, attribute, list.Plain(), 0) // the filesystem may have no ACLs
		return false
	}
	if set(acl.Default, a.Default); !set(acl.Access, a.Access) {
		return a.Access.Narrow(mode)
	}
	return mode
}

// giveMode sets the ACLs and the mode of an entry that apply has made.
func (a acls) giveMode(parent *dir, name string, format, mode uint32) error {
	if a.Access != nil || a.Default != nil {
		if err := parent.withEntry(name, func(path string) error {
			mode = a.give(path, mode)
			return nil
		}); err != nil {
			return err
		}
	}
	return parent.chmod(name, format, mode)
}
