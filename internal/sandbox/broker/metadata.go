package broker

import (
	"errors"
	"os"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/sys/procfd"
)

// fileOpener opens the file that a call's arguments name.
type fileOpener func(c *call) (int, error)

// noFlags stands for the index of the flags in a call that takes none.
const noFlags = -1

func byDescriptor(index int) fileOpener {
	return func(c *call) (int, error) {
		if c.int(index) < 0 {
			return -1, unix.EBADF
		}
		return c.descriptor(c.int(index))
	}
}

func byPath(flags int) fileOpener {
	return func(c *call) (int, error) {
		path, err := c.path(0)
		if err != nil {
			return -1, err
		}
		return c.open(unix.AT_FDCWD, path, flags)
	}
}

// byDirAndPath is for the *at calls, which take a directory, a path and perhaps AT_ flags.
func byDirAndPath(flagsIndex int) fileOpener {
	return func(c *call) (int, error) {
		path, err := c.path(1)
		if err != nil {
			return -1, err
		}
		flags := 0
		if flagsIndex != noFlags {
			flags = c.int(flagsIndex)
		}
		return c.open(c.int(0), path, flags)
	}
}

// byDirAndOptionalPath is for utimensat, where a null path means the descriptor's own file.
func byDirAndOptionalPath(c *call) (int, error) {
	if c.args[1] == 0 {
		return byDescriptor(0)(c)
	}
	return byDirAndPath(3)(c)
}

// file is one that the broker has opened for a call.
type file struct {
	fd   int
	stat unix.Stat_t
}

func (f file) path() string { return procfd.Path(f.fd) }

// isOwnedByCaller repeats the kernel's own test, because lockrun may have capabilities that the command lacks.
func (f file) isOwnedByCaller() bool { return int(f.stat.Uid) == os.Geteuid() }

// changeFile returns a handler that changes a file's metadata for the caller, if the file is in a writable path.
func changeFile(open fileOpener, change func(c *call, f file) error) handler {
	return func(b *Broker, c *call) (int, error) {
		fd, err := open(c)
		if err != nil {
			return 0, err
		}
		defer unix.Close(fd)
		f := file{fd: fd}
		if err := unix.Fstat(fd, &f.stat); err != nil {
			return 0, err
		}
		// A file without a name, such as a memfd, can only have been found among the caller's own.
		if f.stat.Nlink > 0 && !b.mayWrite(f) {
			return 0, unix.EPERM
		}
		if err := b.checkStillWaiting(c); err != nil {
			return 0, err
		}
		return 0, change(c, f)
	}
}

// mayWrite checks that the file's name is in a writable path, and still leads to it: a name read from
// /proc may be one from another mount namespace.
func (b *Broker) mayWrite(f file) bool {
	name, err := os.Readlink(f.path())
	if err != nil || !hostpath.WithinAny(name, b.Writable...) {
		return false
	}
	fd, err := unix.Openat2(unix.AT_FDCWD, name, &unix.OpenHow{Flags: unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	var named unix.Stat_t
	kind := f.stat.Mode & unix.S_IFMT
	return unix.Fstat(fd, &named) == nil && named.Dev == f.stat.Dev && named.Ino == f.stat.Ino && kind != unix.S_IFCHR && kind != unix.S_IFBLK
}

func changeMode(index int) func(*call, file) error {
	return func(c *call, f file) error {
		switch mode := uint32(c.args[index]); {
		case f.stat.Mode&unix.S_IFMT == unix.S_IFLNK:
			return unix.EOPNOTSUPP
		case !f.isOwnedByCaller() || mode&(unix.S_ISUID|unix.S_ISGID) != 0:
			return unix.EPERM
		default:
			return unix.Chmod(f.path(), mode&0o1777)
		}
	}
}

func changeOwner(index int) func(*call, file) error {
	return func(c *call, f file) error {
		uid, gid := c.int(index), c.int(index+1)
		groups, _ := os.Getgroups()
		if !f.isOwnedByCaller() || uid != -1 && uid != os.Geteuid() || !slices.Contains(append(groups, -1, os.Getegid(), int(f.stat.Gid)), gid) {
			return unix.EPERM
		}
		return unix.Fchownat(f.fd, "", uid, gid, unix.AT_EMPTY_PATH)
	}
}

// changeFileTimes lets touch succeed on the null device, which scripts name in place of a log file.
// The host's node stays as it is.
func changeFileTimes(b *Broker, c *call) (int, error) {
	result, err := changeFile(byDirAndOptionalPath, changeTimes)(b, c)
	if errors.Is(err, unix.EPERM) && c.args[2] == 0 && isNullDevice(byDirAndOptionalPath, c) {
		return 0, nil
	}
	return result, err
}

func isNullDevice(open fileOpener, c *call) bool {
	fd, err := open(c)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	return unix.Fstat(fd, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFCHR && stat.Rdev == unix.Mkdev(1, 3)
}

func changeTimes(c *call, f file) error {
	times := [2]unix.Timespec{{Nsec: unix.UTIME_NOW}, {Nsec: unix.UTIME_NOW}}
	if c.args[2] != 0 {
		if err := c.read(c.args[2], unsafe.Slice((*byte)(unsafe.Pointer(&times)), unsafe.Sizeof(times))); err != nil {
			return err
		}
	}
	if !f.isOwnedByCaller() && os.Geteuid() == 0 {
		return unix.EPERM
	}
	return unix.UtimesNanoAt(f.fd, "", times[:], unix.AT_EMPTY_PATH)
}

func changeSize(c *call, f file) error {
	if os.Geteuid() == 0 && (!f.isOwnedByCaller() || f.stat.Mode&unix.S_IWUSR == 0) || f.stat.Mode&(unix.S_ISUID|unix.S_ISGID) != 0 {
		return unix.EACCES
	}
	return unix.Truncate(f.path(), int64(c.args[1]))
}
