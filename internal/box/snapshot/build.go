package snapshot

import (
	"errors"
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree"
)

// builder turns records into a tree. The top directory keeps other users out until the last record,
// so it is safe to reach a new entry by its name.
type builder struct {
	path string
	// dir is the directory being filled. open has its record and those of the directories above it.
	dir  *fstree.Dir
	open []*record
	done bool

	copier fstree.Copier
	syncer *fstree.Syncer
	// A file with several names waits in the directory staging, under its link group, until it has them all.
	// By then its first name could be too deep to reach, or in a directory whose mode keeps the builder out.
	staging     *fstree.Dir
	stagingName string
	linksMade   map[int64]uint32
}

// build calls fill to add a whole tree to the empty directory at path, and gives the syncer all that it makes.
func build(path string, syncer *fstree.Syncer, fill func(*builder) error) error {
	top, err := fstree.OpenDir(path, fstree.Options{})
	if err != nil {
		return err
	}
	b := &builder{path: path, dir: top, syncer: syncer, stagingName: fstree.TemporaryName(), linksMade: map[int64]uint32{}}
	defer b.close()
	if err := top.RemoveACLs(); err != nil {
		return err
	}
	if b.staging, err = top.MakeDir(b.stagingName); err != nil {
		return err
	}
	if err := fill(b); err != nil {
		return err
	}
	if !b.done {
		return errDamaged
	}
	return nil
}

func (b *builder) close() {
	_ = b.staging.Close()
	for ; b.dir != nil; b.dir = b.dir.Parent() {
		_ = b.dir.Close()
	}
}

// add makes one entry. write fills a regular file.
func (b *builder) add(r *record, write func(fd int) error) (err error) {
	switch {
	case b.done || len(b.open) == 0 && !r.IsDir():
		return errDamaged
	case r.endsDir():
		return b.endDir()
	case r.IsDir():
		return b.beginDir(r)
	case b.linksMade[r.linkGroup] > 0:
		return b.addLink(r)
	case r.IsRegular():
		err = b.createFile(r.name, write)
	default:
		err = b.dir.MakeNode(r.name, r.Entry)
	}
	if err == nil {
		err = setMetadata(b.dir.FD(), r.name, r)
	}
	if err != nil || r.linkGroup == 0 {
		return err
	}
	b.linksMade[r.linkGroup] = 1
	return unix.Linkat(b.dir.FD(), r.name, b.staging.FD(), stagedName(r), 0)
}

// addCopy is add for a record of a scanner's.
func (b *builder) addCopy(r *record, content int) error {
	return b.add(r, func(fd int) error { return b.copier.Copy(fd, content, r.Size) })
}

func stagedName(r *record) string { return strconv.FormatInt(r.linkGroup, 10) }

func (b *builder) addLink(r *record) error {
	// Overlayfs links its whiteouts up to the filesystem's limit, so the last name takes the staged one's place.
	if b.linksMade[r.linkGroup]++; b.linksMade[r.linkGroup] == r.Links {
		return unix.Renameat(b.staging.FD(), stagedName(r), b.dir.FD(), r.name)
	}
	return unix.Linkat(b.staging.FD(), stagedName(r), b.dir.FD(), r.name, 0)
}

func (b *builder) beginDir(r *record) error {
	if b.open = append(b.open, r); len(b.open) == 1 {
		return nil
	}
	child, err := b.dir.MakeDir(r.name)
	if err == nil {
		b.dir = child
	}
	return err
}

func (b *builder) endDir() error {
	r, filled := b.open[len(b.open)-1], b.dir
	if err := b.syncer.AddDir(filled); err != nil {
		return err
	}
	if b.open = b.open[:len(b.open)-1]; len(b.open) == 0 {
		b.done = true
		return errors.Join(filled.Remove(b.stagingName), setMetadata(unix.AT_FDCWD, b.path, r))
	}
	b.dir = filled.Parent()
	return errors.Join(filled.Close(), setMetadata(b.dir.FD(), r.name, r))
}

func (b *builder) createFile(name string, write func(fd int) error) error {
	fd, err := b.dir.CreateFile(name, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(write(fd), b.syncer.Add(fd), unix.Close(fd))
}

// setMetadata gives a new entry its owner, attributes, mode and time.
// The order matters: chown clears capabilities and setuid, and the mode may forbid setting attributes.
func setMetadata(dir int, name string, r *record) error {
	// A user's own file can have a group, inherited from a directory, that the user cannot give.
	if err := unix.Fchownat(dir, name, int(r.UID), int(r.GID), unix.AT_SYMLINK_NOFOLLOW); err != nil && (int(r.UID) != os.Geteuid() || !isRefusal(err)) {
		return fmt.Errorf("set the owner to %d:%d: %w", r.UID, r.GID, err)
	}
	err := r.xattrs.Set(dir, name, func(xattr string, err error) bool { return fstree.IsSecurityLabel(xattr) && isRefusal(err) })
	if err == nil && !r.IsSymlink() {
		err = unix.Fchmodat(dir, name, r.Perm(), 0)
	}
	if err != nil {
		return err
	}
	return unix.UtimesNanoAt(dir, name, []unix.Timespec{{Nsec: unix.UTIME_OMIT}, unix.Timespec(r.Mtime)}, unix.AT_SYMLINK_NOFOLLOW)
}

func isRefusal(err error) bool {
	return errors.Is(err, os.ErrPermission) || errors.Is(err, unix.EINVAL) || errors.Is(err, unix.EOPNOTSUPP)
}
