package layer

import (
	"archive/tar"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree/acl"
	"github.com/lockrun/lockrun/internal/fstree/longpath"
	"github.com/lockrun/lockrun/internal/sys/procfd"
)

const capabilityAttribute = "security.capability"

type attributes struct {
	uid, gid int
	mode     uint32
	modified time.Time
	extended map[string]string
	// access and defaults are the ACLs, which are not among the extended.
	access, defaults acl.List
}

func impliedDirectory() attributes { return attributes{mode: 0o755, modified: time.Now()} }

// isKept is false for the attributes that would speak to overlayfs or to the host's security modules.
func isKept(name string) bool {
	return name == capabilityAttribute || strings.HasPrefix(name, "user.") && !strings.HasPrefix(name, "user.overlay.")
}

func attributesInTar(header *tar.Header) (attributes, error) {
	a := attributes{uid: header.Uid, gid: header.Gid, mode: uint32(header.Mode & 0o7777), modified: header.ModTime}
	if min(a.uid, a.gid) < 0 || int64(max(a.uid, a.gid)) >= math.MaxUint32 {
		return a, fmt.Errorf("its owner %d:%d is out of range", a.uid, a.gid)
	}
	for key, value := range header.PAXRecords {
		if name, ok := strings.CutPrefix(key, "SCHILY.xattr."); ok {
			a.keep(name, value)
		}
	}
	a.access, a.defaults = acl.InTar(header.PAXRecords, acl.Access), acl.InTar(header.PAXRecords, acl.Default)
	return a, nil
}

func (a *attributes) keep(name, value string) {
	switch {
	case name == acl.Access:
		a.access = acl.List(value)
	case name == acl.Default:
		a.defaults = acl.List(value)
	case !isKept(name):
	case a.extended == nil:
		a.extended = map[string]string{name: value}
	default:
		a.extended[name] = value
	}
}

func attributesOnDisk(path string) (a attributes, err error) {
	err = longpath.Use(path, func(path string) error {
		a, err = readAttributes(path)
		return err
	})
	return a, err
}

func readAttributes(path string) (attributes, error) {
	var stat unix.Stat_t
	if err := unix.Lstat(path, &stat); err != nil {
		return attributes{}, err
	}
	a := attributes{uid: int(stat.Uid), gid: int(stat.Gid), mode: stat.Mode & 0o7777, modified: time.Unix(stat.Mtim.Unix())}
	if size, err := unix.Llistxattr(path, nil); err != nil || size == 0 {
		return a, nil
	}
	buffer := make([]byte, 64<<10) // the kernel's limit on a list, and on a value
	size, err := unix.Llistxattr(path, buffer)
	if err != nil {
		return a, err
	}
	for name := range strings.SplitSeq(string(buffer[:size]), "\x00") {
		if size, err := unix.Lgetxattr(path, name, buffer); err == nil {
			a.keep(name, string(buffer[:size]))
		}
	}
	return a, nil
}

// setOwner leaves to the caller each id that the caller cannot give.
func (w *Writer) setOwner(dir int, name string, a attributes) error {
	chown := func(uid, gid int) error { return unix.Fchownat(dir, name, uid, gid, unix.AT_SYMLINK_NOFOLLOW) }
	err := chown(a.uid, a.gid)
	if !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.EPERM) {
		return err
	}
	if a.uid != 0 || a.gid != 0 {
		w.LostOwners++
	}
	if chown(a.uid, 0) != nil && chown(0, a.gid) != nil {
		_ = chown(0, 0)
	}
	return nil
}

// setExtended passes over what the filesystem or the caller's ids cannot hold, as Docker does.
func (w *Writer) setExtended(fd int, a attributes) error {
	for name, value := range a.extended {
		switch err := unix.Fsetxattr(fd, name, []byte(value), 0); {
		case err == nil:
		case !errors.Is(err, unix.ENOTSUP) && !errors.Is(err, unix.EPERM) && !errors.Is(err, unix.EINVAL):
			return fmt.Errorf("attribute %.100q: %w", name, err)
		case name == capabilityAttribute:
			w.LostCapabilities++
		}
	}
	return nil
}

// setMode gives an open file its mode and its ACLs, or a mode that gives nobody more than they would.
func (w *Writer) setMode(fd int, a attributes) error {
	if a.access == nil && a.defaults == nil {
		return unix.Fchmod(fd, a.mode)
	}
	whole, err := acl.Give(procfd.Path(fd), a.mode, a.access, a.defaults)
	if !whole {
		w.LostACLs++
	}
	return err
}

func (a attributes) setTime(dir int, name string) error {
	at, err := unix.TimeToTimespec(a.modified)
	if err != nil {
		at = unix.Timespec{}
	}
	return unix.UtimesNanoAt(dir, name, []unix.Timespec{at, at}, unix.AT_SYMLINK_NOFOLLOW)
}
