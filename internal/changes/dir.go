package changes

import (
	"errors"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/textfile"
)

// heldLevels bounds the descriptors of a deep walk: it holds this many last ones, and one in this many above.
const heldLevels = 64

const (
	toRead  = unix.S_IRUSR | unix.S_IXUSR
	toWrite = unix.S_IRWXU
)

// dir is an open directory. A nil one is empty.
type dir struct {
	parent *dir
	name   string
	depth  int
	held   int
	// rights are lent to the owner of this directory and of those beneath, for as long as each is open.
	rights uint32
	lent   bool
	mode   uint32
}

func openTop(top *os.File, rights uint32) (*dir, error) {
	fd, err := unix.FcntlInt(top.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	d := &dir{held: fd, rights: rights}
	d.lend()
	return d, nil
}

// openPath opens a directory that the caller named, so it does follow links.
func openPath(path string) (*os.File, error) {
	file, err := os.OpenFile(path, unix.O_PATH|unix.O_DIRECTORY, 0)
	return file, textfile.Plain(err)
}

func openDirAt(parent int, name string) (int, error) {
	return unix.Openat(parent, name, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
}

func procPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

func (d *dir) enter(name string) (*dir, error) {
	fd, err := openDirAt(d.fd(), name)
	if err != nil {
		return nil, err
	}
	child := &dir{parent: d, name: name, depth: d.depth + 1, held: fd, rights: d.rights}
	child.lend()
	if child.depth > heldLevels && child.depth%heldLevels != 0 {
		far := child
		for range heldLevels {
			far = far.parent
		}
		far.release()
	}
	return child, nil
}

// fd returns -1, which every call refuses, if a released directory has gone.
func (d *dir) fd() int {
	if d.held < 0 && d.parent != nil {
		d.held, _ = openDirAt(d.parent.fd(), d.name)
	}
	return d.held
}

func (d *dir) lend() {
	var stat unix.Stat_t
	if d.rights != 0 && unix.Fstat(d.held, &stat) == nil && stat.Mode&d.rights != d.rights {
		d.mode = stat.Mode &^ unix.S_IFMT
		d.lent = unix.Chmod(procPath(d.held), d.mode|d.rights) == nil
	}
}

func (d *dir) release() {
	if d.held >= 0 {
		unix.Close(d.held)
		d.held = -1
	}
}

func (d *dir) close() {
	if d == nil {
		return
	}
	if d.lent {
		_ = unix.Chmod(procPath(d.fd()), d.mode)
	}
	d.release()
}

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
	path := procPath(handle)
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
	return unix.Chmod(procPath(fd), mode)
}

func (d *dir) setMtime(name string, mtime int64) error {
	times := []unix.Timespec{{Nsec: unix.UTIME_OMIT}, unix.NsecToTimespec(mtime)}
	return unix.UtimesNanoAt(d.fd(), name, times, unix.AT_SYMLINK_NOFOLLOW)
}

// entryPath names an entry for the calls that take no descriptor. Only their l- forms may use it.
func (d *dir) entryPath(name string) string { return procPath(d.fd()) + "/" + name }
