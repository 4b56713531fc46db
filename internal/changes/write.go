package changes

import (
	"errors"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree/acl"
	"github.com/lockrun/lockrun/internal/sys/procfd"
)

// write takes the steps that check found to be left. Wherever it is cut short, check accepts the state.
func (t *target) write(force bool) error {
	err := t.removeTemporaries()
	for i := len(t.Steps) - 1; err == nil && i >= 0; i-- {
		err = at(t.hostPath(t.Steps[i].path()), t.clear(i, force))
	}
	for i := 0; err == nil && i < len(t.Steps); i++ {
		err = at(t.hostPath(t.Steps[i].path()), t.put(i))
	}
	if err == nil {
		err = t.settleDirectories(true)
	}
	return errors.Join(err, t.flush.finish())
}

func (t *target) removeTemporaries() error {
	if !t.resumed {
		return nil
	}
	dirs := []string{""}
	for _, s := range t.Steps {
		if s.New.isDir() {
			dirs = append(dirs, s.path())
		}
	}
	for _, path := range dirs {
		parent, name, left, err := t.host.look(join(path, t.temporary()))
		if err == nil && left.exists() {
			err = unix.Unlinkat(parent.fd(), name, 0)
		}
		if err != nil {
			return at(t.hostPath(join(path, name)), err)
		}
	}
	return nil
}

// clear removes what is at a step's path, unless a rename can replace it.
func (t *target) clear(i int, force bool) error {
	s, found := t.Steps[i], t.found[i]
	if !found.exists() || s.New.exists() && found.isDir() == s.New.isDir() {
		return nil
	}
	parent, name, err := t.host.seek(s.path())
	if err != nil {
		return err
	}
	switch {
	case force:
		err = removeAll(parent, name)
	case found.isDir():
		err = unix.Unlinkat(parent.fd(), name, unix.AT_REMOVEDIR)
	default:
		if err = confirm(parent, name, found); err == nil {
			err = unix.Unlinkat(parent.fd(), name, 0)
		}
	}
	t.found[i] = node{}
	return err
}

// confirm looks again just before a file is lost: check may have been a while ago.
func confirm(parent *dir, name string, found node) error {
	now, err := parent.look(name)
	if err == nil && !now.isStill(found) {
		return errChangedMeanwhile
	}
	return err
}

func removeAll(parent *dir, name string) error {
	n, err := parent.look(name)
	switch {
	case err != nil || !n.exists():
		return err
	case n.isMount:
		return errIsMount
	case !n.isDir():
		return unix.Unlinkat(parent.fd(), name, 0)
	}
	d, err := parent.enter(name)
	if err != nil {
		return err
	}
	names, err := d.names()
	for i := 0; err == nil && i < len(names); i++ {
		err = removeAll(d, names[i])
	}
	if d.close(); err != nil {
		return err
	}
	return unix.Unlinkat(parent.fd(), name, unix.AT_REMOVEDIR)
}

func (t *target) put(i int) error {
	s, found := t.Steps[i], t.found[i]
	if t.done[i] || !s.New.exists() || found.isDir() {
		return nil
	}
	original := t.linkSource(s)
	if original >= 0 {
		defer unix.Close(original)
	}
	parent, name, err := t.host.seek(s.path())
	if err != nil {
		return err
	}
	temporary := t.temporary()
	switch {
	case s.New.isDir():
		t.Steps[i].Old = node{} // so that it gets its mode, if the host had removed it
		return unix.Mkdirat(parent.fd(), name, toWrite)
	case original >= 0 && unix.Linkat(unix.AT_FDCWD, procfd.Path(original), parent.fd(), temporary, unix.AT_SYMLINK_FOLLOW) == nil:
	case s.New.isFile():
		err = t.makeFile(s, parent, name, found)
	default:
		if err = parent.makeContentless(temporary, s.New); err == nil && found.format() == s.New.format() {
			_ = unix.Fchownat(parent.fd(), temporary, int(found.uid), int(found.gid), unix.AT_SYMLINK_NOFOLLOW)
		}
		if err == nil && s.Access != nil {
			err = s.giveMode(parent, temporary, unix.S_IFIFO, s.New.bits())
		}
	}
	if err == nil {
		err = confirm(parent, name, found)
	}
	if err == nil {
		err = unix.Renameat(parent.fd(), temporary, parent.fd(), name)
	}
	if err != nil {
		_ = unix.Unlinkat(parent.fd(), temporary, 0)
	}
	return err
}

// linkSource returns a descriptor of the host's file that a step's is another name of, or -1 if it must be a copy.
func (t *target) linkSource(s step) int {
	if s.Link == "" {
		return -1
	}
	parent, name, now, err := t.host.look(string(s.Link))
	if err != nil {
		return -1
	}
	if same, _ := t.isWanted(s, parent, name, now); !same {
		return -1
	}
	fd, _ := unix.Openat(parent.fd(), name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	return fd
}

func (t *target) makeFile(s step, parent *dir, name string, replaced node) error {
	kept, err := t.set.content(s)
	if err != nil {
		return err
	}
	defer kept.Close()
	file, err := parent.create(t.temporary())
	if err != nil {
		return err
	}
	defer file.Close()
	if err := copyContent(file, kept, s.New.Size); err != nil {
		return err
	}
	if replaced.isFile() {
		inherit(file, parent.entryPath(name), replaced)
		had, err := parent.acls(name, replaced)
		if err != nil {
			return err
		}
		if had.Access != nil {
			s.acls = had
		} else if s.Access == nil {
			_ = unix.Fremovexattr(int(file.Fd()), acl.Access) // the directory's default, if it has one
		}
	}
	if err := unix.Fchmod(int(file.Fd()), s.give(procfd.Path(int(file.Fd())), s.New.bits())); err != nil {
		return err
	}
	if err := parent.setMtime(t.temporary(), s.New.Mtime); err != nil {
		return err
	}
	if made, err := parent.look(t.temporary()); err == nil && s.New.Links > 1 {
		t.holds[made.identity()] = s.Content
	} else {
		delete(t.holds, made.identity()) // a freed inode's number is used again
	}
	return errors.Join(t.flush.add(int(file.Fd())), cause(file.Close()))
}

// inherit gives a file the owner, label and user attributes of the one that it replaces, as far as the
// caller may. It gives no capabilities.
func inherit(file *os.File, replacedPath string, replaced node) {
	if file.Chown(int(replaced.uid), int(replaced.gid)) != nil {
		_ = file.Chown(-1, int(replaced.gid))
	}
	attributes, _ := readAttributes(replacedPath, func(name string) bool {
		return strings.HasPrefix(name, "user.") || name == "security.selinux"
	})
	for name, value := range attributes {
		_ = unix.Fsetxattr(int(file.Fd()), name, []byte(value), 0)
	}
}

// settleDirectories gives directories their modes, the deepest first, and flushes them. Unless applied,
// it only takes back the rights that a killed apply had lent.
func (t *target) settleDirectories(applied bool) error {
	for _, s := range slices.Backward(t.Steps) {
		if !s.New.isDir() && (applied || !s.Old.isDir()) {
			continue
		}
		if err := t.settle(s, applied); err != nil {
			return at(t.hostPath(s.path()), err)
		}
	}
	top, err := t.top.look("")
	if err == nil && !t.top.lent && t.Mode&toWrite != toWrite && top.Mode&0o777 == t.Mode|toWrite && t.resumed {
		t.top.lent, t.top.mode = true, top.Mode&^(unix.S_IFMT|0o777)|t.Mode
	}
	return errors.Join(err, t.flush.addDir(t.top))
}

func (t *target) settle(s step, applied bool) error {
	parent, name, now, err := t.host.look(s.path())
	if err != nil || !now.isDir() {
		return err
	}
	d, err := parent.enter(name)
	if err != nil {
		return err
	}
	err = t.flush.addDir(d)
	d.close()
	bits := now.bits()
	switch {
	case applied && !s.onlyLeadsOn():
		bits = s.New.bits()
	case s.Old.isDir() && bits == s.Old.bits()|toWrite && t.top.rights != 0:
		bits = s.Old.bits()
	}
	if !applied {
		s.acls = acls{}
	}
	if err != nil || bits == now.bits() && s.Access == nil && s.Default == nil {
		return err
	}
	// A directory's setgid bit is the host's choice of group for new files.
	return s.giveMode(parent, name, unix.S_IFDIR, bits|now.Mode&unix.S_ISGID)
}
