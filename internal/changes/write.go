package changes

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/fstree/acl"
	"github.com/lockrun/lockrun/internal/sys/procfd"
)

// write applies the steps that check found still to do. If it is interrupted anywhere, a later check accepts the state that it left.
func (h *hostTree) write(force bool) error {
	err := h.removeTemporaries()
	for i := len(h.Steps) - 1; err == nil && i >= 0; i-- {
		err = h.errorAt(h.Steps[i].path(), h.removeOld(i, force))
	}
	for i := 0; err == nil && i < len(h.Steps); i++ {
		err = h.errorAt(h.Steps[i].path(), h.makeNew(i))
	}
	if err == nil {
		err = h.finishDirs(true)
	}
	return errors.Join(err, h.syncer.Finish())
}

// removeTemporaries removes the half-made file that a killed apply may have left.
func (h *hostTree) removeTemporaries() error {
	if !h.resumed {
		return nil
	}
	dirs := []string{""}
	for _, st := range h.Steps {
		if st.New.IsDir() {
			dirs = append(dirs, st.path())
		}
	}
	for _, dir := range dirs {
		path := fstree.Join(dir, h.temporaryName())
		parent, name, left, err := h.cursor.Lstat(path)
		if err == nil && left.Exists() {
			err = unix.Unlinkat(parent.FD(), name, 0)
		}
		if err != nil {
			return h.errorAt(path, err)
		}
	}
	return nil
}

// removeOld removes what is at a step's path, unless it is a directory that stays or a file that a rename can replace.
func (h *hostTree) removeOld(i int, force bool) error {
	st, found := h.Steps[i], h.found[i]
	if !found.Exists() || st.New.Exists() && found.IsDir() == st.New.IsDir() {
		return nil
	}
	parent, name, err := h.cursor.Seek(st.path())
	if err != nil {
		return err
	}
	switch {
	case force:
		err = parent.Remove(name)
	case found.IsDir():
		err = unix.Unlinkat(parent.FD(), name, unix.AT_REMOVEDIR)
	default:
		if err = recheck(parent, name, found); err == nil {
			err = unix.Unlinkat(parent.FD(), name, 0)
		}
	}
	h.found[i] = fstree.Entry{}
	return err
}

// recheck comes just before a host's file is removed or replaced, since check may have seen it a while ago.
func recheck(parent *fstree.Dir, name string, found fstree.Entry) error {
	now, err := parent.Lstat(name)
	if err == nil && !isUnchanged(now, found) {
		return errors.New("it changed on the host meanwhile")
	}
	return err
}

func (h *hostTree) makeNew(i int) error {
	st, found := h.Steps[i], h.found[i]
	if h.done[i] || !st.New.Exists() || found.IsDir() {
		return nil
	}
	linkSource := h.pinLinkSource(st)
	if linkSource >= 0 {
		defer unix.Close(linkSource)
	}
	parent, name, err := h.cursor.Seek(st.path())
	if err != nil {
		return err
	}
	temporary := h.temporaryName()
	switch {
	case st.New.IsDir():
		h.Steps[i].Old = fstree.Entry{} // so that finishDir sets its mode, even if this is a directory that the host had removed
		return unix.Mkdirat(parent.FD(), name, fstree.ToModify)
	case linkSource >= 0 && unix.Linkat(unix.AT_FDCWD, procfd.Path(linkSource), parent.FD(), temporary, unix.AT_SYMLINK_FOLLOW) == nil:
	case st.New.IsRegular():
		err = h.makeFile(st, parent, name, found)
	default:
		if err = makeLinkOrFIFO(parent, temporary, st.New); err == nil && found.Type() == st.New.Type() {
			_ = unix.Fchownat(parent.FD(), temporary, int(found.UID), int(found.GID), unix.AT_SYMLINK_NOFOLLOW)
		}
		if err == nil && st.Access != nil {
			err = st.setWithMode(parent, temporary, unix.S_IFIFO, safePerm(st.New))
		}
	}
	if err == nil {
		err = recheck(parent, name, found)
	}
	if err == nil {
		err = unix.Renameat(parent.FD(), temporary, parent.FD(), name)
	}
	if err != nil {
		_ = unix.Unlinkat(parent.FD(), temporary, 0)
	}
	return err
}

// pinLinkSource returns a descriptor of the host's file that a step can make a hard link to, or -1 if it has to make a copy.
func (h *hostTree) pinLinkSource(st step) int {
	if st.Link == "" {
		return -1
	}
	parent, name, now, err := h.cursor.Lstat(string(st.Link))
	if err != nil {
		return -1
	}
	if same, _ := h.hasResult(st, parent, name, now); !same {
		return -1
	}
	fd, _ := parent.Pin(name)
	return fd
}

// makeFile writes a step's regular file under the temporary name. replaced is what the host has under its real name.
func (h *hostTree) makeFile(st step, parent *fstree.Dir, name string, replaced fstree.Entry) (err error) {
	kept, err := h.set.openContent(st)
	if err != nil {
		return err
	}
	defer unix.Close(kept)
	fd, err := parent.CreateFile(h.temporaryName(), 0o600)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, unix.Close(fd)) }()
	if err := h.copier.Copy(fd, kept, st.New.Size); err != nil {
		return err
	}
	if replaced.IsRegular() {
		inheritOwnerAndXattrs(fd, parent, name, replaced)
		had, err := readACLs(parent, name, replaced)
		if err != nil {
			return err
		}
		if had.Access != nil {
			st.acls = had
		} else if st.Access == nil {
			_ = unix.Fremovexattr(fd, acl.Access) // the new file inherited its directory's default ACL, if there is one
		}
	}
	if err := unix.Fchmod(fd, st.set(fd, safePerm(st.New))); err != nil {
		return err
	}
	if err := parent.SetMtime(h.temporaryName(), st.New.Mtime); err != nil {
		return err
	}
	if made, err := fstree.Lstat(fd, ""); err == nil && st.New.Links > 1 {
		h.contentOf[made.ID()] = st.Content
	} else {
		delete(h.contentOf, made.ID()) // the inode number may be that of a file which has been removed
	}
	return h.syncer.Add(fd)
}

// inheritOwnerAndXattrs gives a new file those of the one that it replaces, as far as the caller may.
func inheritOwnerAndXattrs(fd int, parent *fstree.Dir, name string, replaced fstree.Entry) {
	if unix.Fchown(fd, int(replaced.UID), int(replaced.GID)) != nil {
		_ = unix.Fchown(fd, -1, int(replaced.GID))
	}
	xattrs, _ := parent.Xattrs(name, fstree.XattrsKeptOnEdit)
	_ = xattrs.Set(fd, "", func(string, error) bool { return true })
}

// finishDirs gives directories their modes, the deepest first, and syncs them. Unless the steps were applied,
// it only restores the modes of those that a killed apply left unlocked.
func (h *hostTree) finishDirs(applied bool) error {
	for _, st := range slices.Backward(h.Steps) {
		if !st.New.IsDir() && (applied || !st.Old.IsDir()) {
			continue
		}
		if err := h.finishDir(st, applied); err != nil {
			return h.errorAt(st.path(), err)
		}
	}
	h.relockTop = h.resumed && h.Mode&fstree.ToModify != fstree.ToModify && h.topPerm&0o777 == h.Mode|fstree.ToModify
	return h.syncer.AddDir(h.top)
}

func (h *hostTree) finishDir(st step, applied bool) error {
	parent, name, now, err := h.cursor.Lstat(st.path())
	if err != nil || !now.IsDir() {
		return err
	}
	d, err := parent.Enter(name)
	if err != nil {
		return err
	}
	err = h.syncer.AddDir(d)
	_ = d.Close()
	perm := safePerm(now)
	switch {
	case applied && !st.isUnchangedDir():
		perm = safePerm(st.New)
	case st.Old.IsDir() && perm == safePerm(st.Old)|fstree.ToModify && h.unlocksDirs:
		perm = safePerm(st.Old)
	}
	if !applied {
		st.acls = acls{}
	}
	if err != nil || perm == safePerm(now) && !st.hasACLs() {
		return err
	}
	// The setgid bit stays, since it is the host's choice of group for new files.
	return st.setWithMode(parent, name, unix.S_IFDIR, perm|now.Mode&unix.S_ISGID)
}
