package snapshot

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sys/procfd"
)

// builder turns records into a tree.
type builder struct {
	cursor
	// top is the empty directory to fill.
	top int
	// open has the records of the directories that the cursor is in.
	open []*record
	done bool
	// A file with several names waits in the directory stage, under its link group, for the rest of them.
	// Its first name could be too deep to reach, or be locked away by then.
	stage     int
	stageName string
	linksMade map[int64]int64
	// made, unless nil, hears of each regular file, and again when it gets a further name.
	made func(*record, stamp)
}

// build has fill add a whole tree, and returns once that is on disk.
func (b *builder) build(fill func() error) (err error) {
	defer b.close()
	b.stageName, b.linksMade = unusedName(), map[int64]int64{}
	// What the new directory inherited would pass on to everything in it.
	_ = unix.Fremovexattr(b.top, "system.posix_acl_default")
	_ = unix.Fremovexattr(b.top, "system.posix_acl_access")
	if err := unix.Mkdirat(b.top, b.stageName, 0o700); err != nil {
		return err
	}
	if b.stage, err = openDir(b.top, b.stageName); err != nil {
		return err
	}
	defer unix.Close(b.stage)
	if err := fill(); err != nil {
		return err
	}
	if !b.done {
		return errDamaged
	}
	return unix.Syncfs(b.top)
}

// add makes one entry. write fills a regular file.
func (b *builder) add(r *record, write func(fd int) error) (err error) {
	switch {
	case b.done || len(b.open) == 0 && r.kind() != unix.S_IFDIR:
		return errDamaged
	case r.mode == 0:
		return b.endDir()
	case r.kind() == unix.S_IFDIR:
		return b.beginDir(r)
	case b.linksMade[r.linkGroup] > 0:
		err = b.addName(r)
	case r.kind() == unix.S_IFREG:
		err = b.addFile(r, write)
	default:
		err = b.addSpecial(r)
	}
	if err != nil {
		return err
	}
	if r.linkGroup != 0 {
		if b.linksMade[r.linkGroup]++; b.linksMade[r.linkGroup] == 1 {
			return unix.Linkat(b.fd(), r.name, b.stage, stagedName(r), 0)
		}
	}
	if b.made == nil || r.kind() != unix.S_IFREG {
		return nil
	}
	var stat unix.Stat_t
	if err := unix.Fstatat(b.fd(), r.name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return err
	}
	b.made(r, stampOf(&stat))
	return nil
}

func stagedName(r *record) string { return strconv.FormatInt(r.linkGroup, 10) }

func (b *builder) addName(r *record) error {
	// Overlayfs links its whiteouts up to the filesystem's limit, so there may be no room for one more.
	if b.linksMade[r.linkGroup] == r.links-1 {
		return unix.Renameat(b.stage, stagedName(r), b.fd(), r.name)
	}
	return unix.Linkat(b.stage, stagedName(r), b.fd(), r.name, 0)
}

func (b *builder) beginDir(r *record) error {
	if b.open = append(b.open, r); len(b.open) == 1 {
		fd, err := openDir(b.top, ".")
		b.levels = []level{{name: ".", fd: fd}}
		return err
	}
	if err := unix.Mkdirat(b.fd(), r.name, 0o700); err != nil {
		return err
	}
	return b.enter(r.name, unix.S_IFDIR, 0)
}

func (b *builder) endDir() error {
	r := b.open[len(b.open)-1]
	if b.open = b.open[:len(b.open)-1]; len(b.open) == 0 {
		b.done = true
		if err := remove(procfd.Path(b.top) + "/" + b.stageName); err != nil {
			return err
		}
	}
	return b.leave(func(fd int) error { return describe(fd, "", r) })
}

func (b *builder) addFile(r *record, write func(fd int) error) error {
	fd, err := createFile(b.fd(), r.name, 0o600)
	if err != nil {
		return err
	}
	if err = write(fd); err == nil {
		err = describe(fd, "", r)
	}
	return errors.Join(err, unix.Close(fd))
}

func (b *builder) addSpecial(r *record) (err error) {
	if r.kind() == unix.S_IFLNK {
		err = unix.Symlinkat(r.target, b.fd(), r.name)
	} else {
		err = unix.Mknodat(b.fd(), r.name, uint32(r.kind()), int(r.device))
	}
	if err != nil {
		return err
	}
	return describe(b.fd(), r.name, r)
}

// describe gives a new entry its owner, attributes, mode and time. With no name, it is fd itself.
// The order matters: chown clears capabilities and setuid, and the mode may forbid setting attributes.
func describe(fd int, name string, r *record) error {
	const flags = unix.AT_EMPTY_PATH | unix.AT_SYMLINK_NOFOLLOW
	// A user's own file can have a group, inherited from a directory, that the user cannot give.
	if err := unix.Fchownat(fd, name, int(r.uid), int(r.gid), flags); err != nil && (r.uid != int64(os.Geteuid()) || !isRefusal(err)) {
		return fmt.Errorf("set the owner to %d:%d: %w", r.uid, r.gid, err)
	}
	for _, isACL := range []bool{false, true} { // an access list sets the mode too
		for _, x := range r.xattrs {
			if strings.HasPrefix(x.name, "system.") == isACL {
				if err := setXattr(fd, name, x); err != nil {
					return err
				}
			}
		}
	}
	var err error
	if name == "" {
		err = unix.Fchmod(fd, uint32(r.mode&0o7777))
	} else if r.kind() != unix.S_IFLNK {
		err = unix.Fchmodat(fd, name, uint32(r.mode&0o7777), 0)
	}
	if err != nil {
		return err
	}
	return unix.UtimesNanoAt(fd, name, []unix.Timespec{{Nsec: unix.UTIME_OMIT}, r.mtime}, flags)
}

func isRefusal(err error) bool {
	return errors.Is(err, os.ErrPermission) || errors.Is(err, unix.EINVAL) || errors.Is(err, unix.EOPNOTSUPP)
}

func setXattr(fd int, name string, x xattr) (err error) {
	if name == "" {
		err = unix.Fsetxattr(fd, x.name, []byte(x.value), 0)
	} else {
		err = unix.Lsetxattr(procfd.Path(fd)+"/"+name, x.name, []byte(x.value), 0)
	}
	// A security module's labels are its own to give.
	if err == nil || isRefusal(err) && strings.HasPrefix(x.name, "security.") && x.name != "security.capability" {
		return nil
	}
	return xattrError(x.name, err)
}

func xattrError(name string, err error) error { return fmt.Errorf("attribute %q: %w", name, err) }
