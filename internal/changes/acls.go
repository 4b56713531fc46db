package changes

import (
	"cmp"
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree/acl"
	"github.com/lockrun/lockrun/internal/sys/procfd"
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
	return work(procfd.Path(fd))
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

// aclKey is what an ACL and its file still have after a rename. With the shape alone, it stands for any file.
type aclKey struct {
	shape       string
	size, mtime int64
}

func aclKeys(list acl.List, n node) [2]aclKey {
	if n.isDir() {
		n.Size = 0 // it depends on the filesystem
	}
	shape := list.Shape()
	return [2]aclKey{{shape, n.Size, n.Mtime}, {shape: shape}}
}

// hostACLs are those that the sandbox's files can have come by: through a rename, or from a directory's default.
type hostACLs struct {
	// byKey has nil where several differ in their ids.
	byKey map[aclKey]acl.List
	// defaults has each default ACL, without its ids.
	defaults map[string]bool
}

func (h hostACLs) add(found acls, n node) {
	h.defaults[string(found.Default.WithoutIDs())] = true
	for _, list := range []acl.List{found.Access, found.Default} {
		for _, key := range aclKeys(list, n) {
			if earlier, seen := h.byKey[key]; !seen {
				h.byKey[key] = list
			} else if !earlier.NamesTheSame(list) {
				h.byKey[key] = nil
			}
		}
	}
}

// withIDs returns the ACL of a sandbox's file with the host's ids, or unchanged if those are not certain.
func (h hostACLs) withIDs(list acl.List, n node) acl.List {
	for _, key := range aclKeys(list, n) {
		if match, seen := h.byKey[key]; seen {
			return list.WithIDsOf(match)
		}
	}
	return list
}

// matchACLs gives the steps' ACLs the ids that the host has for them. It drops a default ACL that the
// sandbox made up, which could open to others every file that the host later makes in that directory.
func (p treePlan) matchACLs() error {
	if !slices.ContainsFunc(p.Steps, func(st step) bool { return st.Access != nil || st.Default != nil }) {
		return nil
	}
	top, err := openTree(openShared, string(p.Dir), 0)
	if err != nil {
		return err
	}
	host := &cursor{here: top}
	defer host.close()
	known := hostACLs{map[aclKey]acl.List{}, map[string]bool{}}
	note := func(path string) {
		parent, name, now, _ := host.look(path)
		found, _ := parent.acls(name, now) // without a match, an ACL is narrowed
		known.add(found, now)
	}
	note(".")
	for _, st := range p.Steps {
		note(st.path())
	}
	for i, st := range p.Steps {
		if !known.defaults[string(st.Default)] {
			st.Default = nil
		}
		p.Steps[i].acls = acls{known.withIDs(st.Access, st.New), known.withIDs(st.Default, st.New)}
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
	set(acl.Default, a.Default)
	if !set(acl.Access, a.Access) {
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
