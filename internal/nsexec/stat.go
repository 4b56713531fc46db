package nsexec

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// Stat is a file's status, in temporary slots.
type Stat struct {
	Mode, UID, GID, DeviceMajor, DeviceMinor Slot
	// Identity is the two halves of the inode number, and the major and minor numbers of the filesystem's device.
	Identity [4]Slot
}

// Stat adds a step that reads the status of an open descriptor.
func (p *Plan) Stat(fd any) Stat {
	stat, _ := p.StatAt(fd, "", unix.AT_EMPTY_PATH)
	return stat
}

// StatAt adds a step that reads the status of a path. The slots stay zero if it fails.
func (p *Plan) StatAt(dir any, path string, flags int) (Stat, Step) {
	var layout unix.Statx_t
	buffer := p.zeros(unsafe.Sizeof(layout))
	step := p.Call(unix.SYS_STATX, dir, path, flags, unix.STATX_TYPE|unix.STATX_MODE|unix.STATX_UID|unix.STATX_GID|unix.STATX_INO, buffer)
	return Stat{
		Mode:        buffer.At(unsafe.Offsetof(layout.Mode)),
		UID:         buffer.At(unsafe.Offsetof(layout.Uid)),
		GID:         buffer.At(unsafe.Offsetof(layout.Gid)),
		DeviceMajor: buffer.At(unsafe.Offsetof(layout.Rdev_major)),
		DeviceMinor: buffer.At(unsafe.Offsetof(layout.Rdev_minor)),
		Identity: [4]Slot{
			buffer.At(unsafe.Offsetof(layout.Ino)), buffer.At(unsafe.Offsetof(layout.Ino) + 4),
			buffer.At(unsafe.Offsetof(layout.Dev_major)), buffer.At(unsafe.Offsetof(layout.Dev_minor)),
		},
	}, step
}

// RequireDevice adds steps that fail with ENODEV unless fd is that device. kind is S_IFCHR or S_IFBLK.
func (p *Plan) RequireDevice(fd Slot, kind, major, minor int) {
	stat := p.Stat(fd)
	p.Check(stat.Mode, unix.S_IFMT, kind, unix.ENODEV)
	p.Check(stat.DeviceMajor, -1, major, unix.ENODEV)
	p.Check(stat.DeviceMinor, -1, minor, unix.ENODEV)
}

// MountID adds a step that reads the id of the mount that fd is on.
func (p *Plan) MountID(fd Slot) Slot {
	var layout unix.Statx_t
	buffer := p.zeros(unsafe.Sizeof(layout))
	p.Call(unix.SYS_STATX, fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, unix.STATX_MNT_ID, buffer)
	return buffer.At(unsafe.Offsetof(layout.Mnt_id))
}

// FilesystemType adds a step that reads the magic number of fd's filesystem.
func (p *Plan) FilesystemType(fd Slot) Slot {
	var layout unix.Statfs_t
	buffer := p.zeros(unsafe.Sizeof(layout))
	p.Call(unix.SYS_FSTATFS, fd, buffer)
	return buffer.At(unsafe.Offsetof(layout.Type))
}
