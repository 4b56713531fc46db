package dirmove

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sys/procfd"
)

// confined keeps a lookup on the overlay. It also finds mount points, with EXDEV: they belong to another
// namespace than lockrun's, so the kernel would let lockrun move them.
const confined = unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_NO_XDEV

func openEntry(dir int, name string, flags uint64) (int, error) {
	return openat2(dir, name, flags|unix.O_NOFOLLOW, confined)
}

func openat2(dir int, text string, flags, resolve uint64) (fd int, err error) {
	how := unix.OpenHow{Flags: flags | unix.O_CLOEXEC, Resolve: resolve | unix.RESOLVE_NO_MAGICLINKS}
	for range 32 { // any rename on the machine makes the kernel doubt a ".."
		if fd, err = unix.Openat2(dir, text, &how); !errors.Is(err, unix.EAGAIN) {
			break
		}
	}
	return fd, err
}

func temporaryName() string { return ".lockrun-rename-" + strconv.FormatUint(rand.Uint64(), 36) }

func describe(fd int) (stat unix.Statx_t, err error) {
	err = unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_BASIC_STATS|unix.STATX_MNT_ID, &stat)
	return stat, err
}

// eachName lists a directory, a few names at a time.
func eachName(dir int, visit func(name string) error) error {
	fd, err := openEntry(dir, ".", unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	for buffer := make([]byte, 4096); ; {
		length, err := unix.Getdents(fd, buffer)
		if err != nil || length == 0 {
			return err
		}
		_, _, names := unix.ParseDirent(buffer[:length], -1, nil)
		for _, name := range names {
			if err := visit(name); err != nil {
				return err
			}
		}
	}
}

// entry is a file or directory, open as O_PATH, and how it was found.
type entry struct {
	parent int
	name   string
	fd     int
	stat   unix.Statx_t
	// unlocked: its owner has been given more rights. edited: names have come or gone in it.
	unlocked, edited bool
}

func look(parent int, name string) (*entry, error) {
	fd, err := openEntry(parent, name, unix.O_PATH)
	if err != nil {
		return nil, err
	}
	stat, err := describe(fd)
	if err != nil {
		unix.Close(fd)
		return nil, err
	}
	return &entry{parent: parent, name: name, fd: fd, stat: stat}, nil
}

func (e *entry) isDir() bool  { return e.stat.Mode&unix.S_IFMT == unix.S_IFDIR }
func (e *entry) mode() uint32 { return uint32(e.stat.Mode) &^ unix.S_IFMT }

// unlock gives a directory's owner all rights until close, if it lacks any of these.
func (e *entry) unlock(rights uint32) error {
	if e.unlocked || e.mode()&rights == rights {
		return nil
	}
	e.unlocked = true
	return unix.Chmod(procfd.Path(e.fd), e.mode()|unix.S_IRWXU)
}

// edit comes before names come or go in a directory.
func (e *entry) edit() error {
	e.edited = true
	return e.unlock(unix.S_IRWXU)
}

// close puts back the times and the mode.
func (e *entry) close() {
	if e.edited {
		_ = e.setTimes(timespec(e.stat.Mtime))
	}
	if e.unlocked {
		_ = unix.Chmod(procfd.Path(e.fd), e.mode())
	}
	unix.Close(e.fd)
}

func (e *entry) setTimes(modified unix.Timespec) error {
	return unix.UtimesNanoAt(e.fd, "", []unix.Timespec{timespec(e.stat.Atime), modified}, unix.AT_EMPTY_PATH)
}

func timespec(t unix.StatxTimestamp) unix.Timespec {
	return unix.Timespec{Sec: t.Sec, Nsec: int64(t.Nsec)}
}

// mayBeLower copies a directory up, without its entries. Overlayfs then gives it one link if it has a
// lower part. Some filesystems, such as btrfs, give that to every directory.
func (e *entry) mayBeLower() (bool, error) {
	if err := unix.Fchownat(e.fd, "", -1, -1, unix.AT_EMPTY_PATH); err != nil {
		return false, err
	}
	stat, err := describe(e.fd)
	return stat.Nlink == 1, err
}

// isStuck asks the kernel, by a rename over a directory that is not empty: overlayfs refuses a lower source first.
func (e *entry) isStuck() (bool, error) {
	name := temporaryName()
	full, err := makeDir(e.parent, name)
	if err != nil {
		return false, err
	}
	defer unix.Close(full)
	if err = unix.Mkdirat(full, name, 0); err == nil {
		err = unix.Renameat(e.parent, e.name, e.parent, name)
		_ = unix.Unlinkat(full, name, unix.AT_REMOVEDIR)
	}
	_ = unix.Unlinkat(e.parent, name, unix.AT_REMOVEDIR)
	if errors.Is(err, unix.EXDEV) || errors.Is(err, unix.ENOTEMPTY) {
		return errors.Is(err, unix.EXDEV), nil
	}
	return false, err
}

func makeDir(parent int, name string) (int, error) {
	if err := unix.Mkdirat(parent, name, unix.S_IRWXU); err != nil {
		return -1, err
	}
	fd, err := openEntry(parent, name, unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		_ = unix.Unlinkat(parent, name, unix.AT_REMOVEDIR)
	}
	return fd, err
}

// copyAttributes gives a new directory the extended attributes of another, ACLs among them, and no others.
func copyAttributes(from, to int) error {
	wanted, err := attributeNames(from)
	inherited, inheritedErr := attributeNames(to)
	if err := cmp.Or(err, inheritedErr); err != nil {
		return err
	}
	for _, name := range inherited {
		if strings.HasPrefix(name, "system.posix_acl_") {
			if err := unix.Removexattr(procfd.Path(to), name); err != nil {
				return err
			}
		}
	}
	for _, name := range wanted {
		value, err := readAttribute(unix.Getxattr, from, name)
		if err != nil {
			return err
		}
		if present, err := readAttribute(unix.Getxattr, to, name); err == nil && present == value {
			continue // a security label, which the caller may not be allowed to set
		}
		if err := unix.Setxattr(procfd.Path(to), name, []byte(value), 0); err != nil {
			return err
		}
	}
	return nil
}

func attributeNames(fd int) ([]string, error) {
	list, err := readAttribute(func(path, _ string, into []byte) (int, error) { return unix.Listxattr(path, into) }, fd, "")
	if errors.Is(err, unix.ENOTSUP) {
		return nil, nil
	}
	return strings.FieldsFunc(list, func(r rune) bool { return r == 0 }), err
}

// readAttribute takes at most the kernel's limit of 64 KiB.
func readAttribute(get func(path, name string, into []byte) (int, error), fd int, name string) (string, error) {
	size, err := get(procfd.Path(fd), name, nil)
	if err != nil || size == 0 {
		return "", err
	}
	value := make([]byte, size)
	if size, err = get(procfd.Path(fd), name, value); err != nil {
		return "", err
	}
	return string(value[:size]), nil
}
