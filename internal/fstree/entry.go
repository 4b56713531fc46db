package fstree

import (
	"errors"
	"fmt"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sys/safejson"
)

// Entry describes a file of any type. The zero Entry means that there is no such file.
// Its JSON form is stored in kept changes and manifests, so those names cannot change.
type Entry struct {
	// Mode is st_mode: the type and the permissions.
	Mode  uint32 `json:"mode"`
	Size  int64  `json:"size,omitempty"`
	Mtime Time   `json:"mtime,omitzero"`
	Ctime Time   `json:"ctime,omitzero"`
	Inode uint64 `json:"inode,omitempty"`
	Links uint32 `json:"links,omitempty"`
	// Target is where a symbolic link points.
	Target safejson.Name `json:"target,omitempty"`

	Atime Time   `json:"-"`
	UID   uint32 `json:"-"`
	GID   uint32 `json:"-"`
	// Device is the filesystem that holds the file, and Rdev is the device that a device node stands for.
	Device uint64 `json:"-"`
	Rdev   uint64 `json:"-"`
	// Blocks counts the 512-byte blocks that the file takes on disk.
	Blocks       int64  `json:"-"`
	MountID      uint64 `json:"-"`
	IsMountPoint bool   `json:"-"`
}

// FileID is the same for all the hard links to a file, and differs between files.
type FileID struct{ Device, Inode uint64 }

// ID identifies the file.
func (e Entry) ID() FileID { return FileID{e.Device, e.Inode} }

// Type returns one of the S_IF constants, or 0 if there is no such file.
func (e Entry) Type() uint32 { return e.Mode & unix.S_IFMT }

// Perm returns the permissions, with the setuid, setgid and sticky bits.
func (e Entry) Perm() uint32 { return e.Mode &^ unix.S_IFMT }

func (e Entry) Exists() bool    { return e.Mode != 0 }
func (e Entry) IsDir() bool     { return e.Type() == unix.S_IFDIR }
func (e Entry) IsRegular() bool { return e.Type() == unix.S_IFREG }
func (e Entry) IsSymlink() bool { return e.Type() == unix.S_IFLNK }

// IsSpecial reports whether the file is a socket or a device.
func (e Entry) IsSpecial() bool {
	return e.Exists() && !e.IsDir() && !e.IsRegular() && !e.IsSymlink() && e.Type() != unix.S_IFIFO
}

// Lstat describes a name in the directory dir, or dir itself if the name is empty. It does not follow a link
// in the last component. A missing file is no error: it gives the zero Entry.
func Lstat(dir int, name string) (Entry, error) {
	e, err := lstatWithoutTarget(dir, name)
	if err != nil || !e.IsSymlink() {
		return e, err
	}
	var target [unix.PathMax]byte
	length, err := unix.Readlinkat(dir, name, target[:])
	if err != nil {
		return Entry{}, err
	}
	e.Target = safejson.Name(target[:length])
	return e, nil
}

// Fstat describes the file that fd is open on. It leaves Target empty, since reading a link can change its access time.
func Fstat(fd int) (Entry, error) { return lstatWithoutTarget(fd, "") }

func lstatWithoutTarget(dir int, name string) (Entry, error) {
	var stat unix.Statx_t
	err := unix.Statx(dir, name, unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH|unix.AT_NO_AUTOMOUNT, unix.STATX_BASIC_STATS|unix.STATX_MNT_ID, &stat)
	if errors.Is(err, unix.ENOENT) {
		return Entry{}, nil
	} else if err != nil {
		return Entry{}, err
	}
	return EntryOf(&stat), nil
}

// EntryOf converts the result of statx. It leaves Target empty.
func EntryOf(stat *unix.Statx_t) Entry {
	timeOf := func(t unix.StatxTimestamp) Time { return Time{Sec: t.Sec, Nsec: int64(t.Nsec)} }
	return Entry{
		Mode: uint32(stat.Mode), Size: int64(stat.Size), Inode: stat.Ino, Links: stat.Nlink, UID: stat.Uid, GID: stat.Gid,
		Atime: timeOf(stat.Atime), Mtime: timeOf(stat.Mtime), Ctime: timeOf(stat.Ctime),
		Device: unix.Mkdev(stat.Dev_major, stat.Dev_minor), Rdev: unix.Mkdev(stat.Rdev_major, stat.Rdev_minor),
		Blocks: int64(stat.Blocks), MountID: stat.Mnt_id, IsMountPoint: stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0,
	}
}

// Time is a file's timestamp. In JSON it is a count of nanoseconds, which after the year 2262 needs more than 64 bits.
type Time unix.Timespec

// Nano returns the nanoseconds since 1970. It wraps around outside the years 1678 to 2262.
func (t Time) Nano() int64 { return t.Sec*1e9 + t.Nsec }

// MarshalJSON implements json.Marshaler.
func (t Time) MarshalJSON() ([]byte, error) {
	if t.Sec > 0 && t.Nano()/1e9 != t.Sec {
		return fmt.Appendf(nil, "%d%09d", t.Sec, t.Nsec), nil
	}
	return strconv.AppendInt(nil, t.Nano(), 10), nil
}

// UnmarshalJSON implements json.Unmarshaler.
func (t *Time) UnmarshalJSON(digits []byte) error {
	nanoseconds, err := strconv.ParseInt(string(digits), 10, 64)
	*t = Time(unix.NsecToTimespec(nanoseconds))
	if errors.Is(err, strconv.ErrRange) && nanoseconds > 0 {
		point := len(digits) - 9
		if t.Sec, err = strconv.ParseInt(string(digits[:point]), 10, 64); err == nil {
			t.Nsec, err = strconv.ParseInt(string(digits[point:]), 10, 64)
		}
	}
	return err
}
