package changes

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/fstree/acl"
	"github.com/lockrun/lockrun/internal/sys/procfd"
)

// The ids in a sandbox's ACL mean nothing to the host. So a scan records each ACL without its ids, and
// before the steps are stored, each gets the ids of the host's ACL that it must have come from.

// acls are those of a regular file, a FIFO or a directory.
type acls struct {
	Access  acl.List `json:"acl,omitempty"`
	Default acl.List `json:"default_acl,omitempty"`
}

func (a acls) hasACLs() bool { return a.Access != nil || a.Default != nil }

func readACLs(parent *fstree.Dir, name string, e fstree.Entry) (found acls, err error) {
	if !e.Exists() || e.IsSymlink() {
		return found, nil
	}
	if found.Access, err = fstree.ReadACL(parent.FD(), name, acl.Access); err == nil && e.IsDir() {
		found.Default, err = fstree.ReadACL(parent.FD(), name, acl.Default)
	}
	return found, err
}

// copyACLs gives an entry of a copy the original's ACLs, so that it still has them if the sandbox renames it.
func copyACLs(to, from *fstree.Dir, name string, original fstree.Entry) error {
	found, err := readACLs(from, name, original)
	if errors.Is(err, unix.ENOENT) || !found.hasACLs() {
		return nil
	} else if err != nil {
		return err
	}
	return to.WithPinned(name, original.Type(), func(fd int) error {
		_, err := acl.Give(procfd.Path(fd), safePerm(original), found.Access, found.Default)
		return err
	})
}

// recordACLs gives a step the ACLs of the sandbox's file, without their ids.
func (st *step) recordACLs(upper *fstree.Dir, name string) error {
	if st.Old.IsDir() && st.New.IsDir() {
		return nil
	}
	found, err := readACLs(upper, name, st.New)
	st.acls = acls{found.Access.WithoutIDs(), found.Default.WithoutIDs()}
	return err
}

// aclKey is what an ACL and its file still have after a rename.
type aclKey struct {
	shape string
	size  int64
	mtime fstree.Time
}

// aclKeys returns the key for this very file, and then the key for any file whose ACL has this shape.
func aclKeys(list acl.List, e fstree.Entry) [2]aclKey {
	if e.IsDir() {
		e.Size = 0 // it depends on the filesystem
	}
	shape := list.Shape()
	return [2]aclKey{{shape, e.Size, e.Mtime}, {shape: shape}}
}

// hostACLs are the ACLs that the sandbox's files can have received, through a rename or from a directory's default.
type hostACLs struct {
	// byKey has nil for a key that fits several ACLs with different ids.
	byKey map[aclKey]acl.List
	// defaults has each default ACL, without its ids.
	defaults map[string]bool
}

func (h hostACLs) add(found acls, e fstree.Entry) {
	h.defaults[string(found.Default.WithoutIDs())] = true
	for _, list := range []acl.List{found.Access, found.Default} {
		for _, key := range aclKeys(list, e) {
			if earlier, seen := h.byKey[key]; !seen {
				h.byKey[key] = list
			} else if !earlier.HasSameIDs(list) {
				h.byKey[key] = nil
			}
		}
	}
}

// withIDs returns the ACL of a sandbox's file with the host's ids, or unchanged if those are not certain.
func (h hostACLs) withIDs(list acl.List, e fstree.Entry) acl.List {
	for _, key := range aclKeys(list, e) {
		if match, seen := h.byKey[key]; seen {
			return list.WithIDsOf(match)
		}
	}
	return list
}

// fillACLIDs gives the steps' ACLs the host's ids. It drops a default ACL that the sandbox made up,
// which could give others access to every file that the host later makes in that directory.
func (p treePlan) fillACLIDs() error {
	if !slices.ContainsFunc(p.Steps, step.hasACLs) {
		return nil
	}
	top, err := asTop(openShare(string(p.Dir)))
	if err != nil {
		return err
	}
	defer func() { _ = top.Close() }()
	host := fstree.NewCursor(top)
	defer host.Close()
	known := hostACLs{map[aclKey]acl.List{}, map[string]bool{}}
	addHostACLs := func(path string) {
		parent, name, now, _ := host.Lstat(path)
		found, _ := readACLs(parent, name, now) // an ACL that finds no match is narrowed
		known.add(found, now)
	}
	addHostACLs(".")
	for _, st := range p.Steps {
		addHostACLs(st.path())
	}
	for i, st := range p.Steps {
		if !known.defaults[string(st.Default)] {
			st.Default = nil
		}
		p.Steps[i].acls = acls{known.withIDs(st.Access, st.New), known.withIDs(st.Default, st.New)}
	}
	return nil
}

// set gives the ACLs to a file that an apply has made, and returns the mode that the file should get. If an
// ACL's ids are not known, the file keeps an inherited ACL of the same shape, or else gets a narrowed one.
func (a acls) set(fd int, mode uint32) uint32 {
	setOne := func(xattr string, list acl.List) (whole bool) {
		if list == nil {
			return true
		}
		path := procfd.Path(fd)
		if unix.Setxattr(path, xattr, list, 0) == nil {
			return true
		}
		if inherited, _ := fstree.ReadACL(fd, "", xattr); inherited.Shape() == list.Shape() {
			return true
		}
		_ = unix.Setxattr(path, xattr, list.Plain(), 0) // the filesystem may have no ACLs
		return false
	}
	setOne(acl.Default, a.Default)
	if !setOne(acl.Access, a.Access) {
		return a.Access.Narrow(mode)
	}
	return mode
}

// setWithMode sets the ACLs and then the mode of an entry, which must have this type.
func (a acls) setWithMode(parent *fstree.Dir, name string, fileType, mode uint32) error {
	return parent.WithPinned(name, fileType, func(fd int) error { return unix.Chmod(procfd.Path(fd), a.set(fd, mode)) })
}
