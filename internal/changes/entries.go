package changes

import (
	"errors"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sys/procfd"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// names returns the entries, sorted.
func (d *dir) names() ([]string, error) {
	if d == nil {
		return nil, nil
	}
	fd, err := unix.Openat(d.fd(), ".", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	listing := os.NewFile(uintptr(fd), d.name)
	defer listing.Close()
	names, err := listing.Readdirnames(-1)
	slices.Sort(names)
	return names, err
}

// look returns what has this name, or with "" the directory itself.
func (d *dir) look(name string) (node, error) {
	if d == nil {
		return node{}, nil
	}
	var stat unix.Statx_t
	err := unix.Statx(d.fd(), name, unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH|unix.AT_NO_AUTOMOUNT, unix.STATX_BASIC_STATS, &stat)
	if errors.Is(err, unix.ENOENT) {
		return node{}, nil
	} else if err != nil {
		return node{}, err
	}
	n := node{
		Mode: uint32(stat.Mode), Size: int64(stat.Size), Inode: stat.Ino, Links: stat.Nlink,
		Mtime: stat.Mtime.Sec*1e9 + int64(stat.Mtime.Nsec), Ctime: stat.Ctime.Sec*1e9 + int64(stat.Ctime.Nsec),
		uid: stat.Uid, gid: stat.Gid, major: stat.Rdev_major, minor: stat.Rdev_minor,
		device: unix.Mkdev(stat.Dev_major, stat.Dev_minor), isMount: stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0,
	}
	if n.isSymlink() {
		var target [unix.PathMax]byte
		length, err := unix.Readlinkat(d.fd(), name, target[:])
		if err != nil {
			return node{}, err
		}
		n.Target = textfile.Name(target[:length])
	}
	return n, nil
}

var errNotFile = errors.New("it is no longer a regular file")

// open opens a regular file for reading, and nothing else that may have taken its name.
func (d *dir) open(name string) (*os.File, error) {
	handle, err := unix.Openat(d.fd(), name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(handle)
	var stat unix.Stat_t
	if unix.Fstat(handle, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return nil, errNotFile
	}
	path := procfd.Path(handle)
	if mode := stat.Mode &^ unix.S_IFMT; d.rights == toRead && mode&unix.S_IRUSR == 0 && unix.Chmod(path, mode|unix.S_IRUSR) == nil {
		defer func() { _ = unix.Chmod(path, mode) }()
	}
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), name), nil
}

func (d *dir) create(name string) (*os.File, error) {
	fd, err := unix.Openat(d.fd(), name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), name), nil
}

// chmod sets the mode of an entry of this format.
func (d *dir) chmod(name string, format, mode uint32) error {
	fd, err := unix.Openat(d.fd(), name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) != nil || stat.Mode&unix.S_IFMT != format {
		return errChangedMeanwhile
	}
	return unix.Chmod(procfd.Path(fd), mode)
}

func (d *dir) setMtime(name string, mtime int64) error {
	times := []unix.Timespec{{Nsec: unix.UTIME_OMIT}, unix.NsecToTimespec(mtime)}
	return unix.UtimesNanoAt(d.fd(), name, times, unix.AT_SYMLINK_NOFOLLOW)
}

// entryPath names an entry for the calls that take no descriptor. Only their l- forms may use it.
func (d *dir) entryPath(name string) string { return procfd.Path(d.fd()) + "/" + name }

// makeContentless makes a symbolic link or a FIFO.
func (d *dir) makeContentless(name string, n node) error {
	if n.isSymlink() {
		return unix.Symlinkat(string(n.Target), d.fd(), name)
	}
	if err := unix.Mkfifoat(d.fd(), name, 0o600); err != nil {
		return err
	}
	return d.chmod(name, unix.S_IFIFO, n.bits())
}
