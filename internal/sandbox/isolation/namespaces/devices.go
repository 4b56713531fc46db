package namespaces

import (
	"errors"
	"strconv"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/engine"
	"github.com/lockrun/lockrun/internal/nsexec"
	"github.com/lockrun/lockrun/internal/rootfs"
	"github.com/lockrun/lockrun/internal/sandbox/view"
)

// replaceClosedDevices serves a root caller's sandbox, whose spare ids can open only a node that is open to all. The
// host's /dev cannot be id-mapped, so each other node is covered by a new one with the same numbers, which only the
// sandbox can reach. The process must have entered its root.
func (s *sandbox) replaceClosedDevices(plan *nsexec.Plan) error {
	const openToAll = 0o666
	var closed []view.Mount
	for _, m := range s.View.Mounts {
		if s.User.HasSpareIDs && m.ByDevice && m.Mode&openToAll != openToAll {
			closed = append(closed, m)
		}
	}
	if len(closed) == 0 {
		return nil
	}
	devices := make([]specs.LinuxDevice, len(closed))
	for i, m := range closed {
		var err error
		if devices[i], err = describeNode(m.Source, strconv.Itoa(i)); err != nil {
			return &engine.IdmapError{Source: m.Source, Err: err}
		}
	}
	tmpfs, err := rootfs.MakeNodes(devices, "")
	if err != nil {
		return &engine.IdmapError{Source: closed[0].Source, Err: err}
	}
	// Linux before 6.15 cannot bind from a detached mount. Every sandbox has this directory.
	const stage = "/dev/pts"
	plan.Doing("mount the devices")
	nodes := plan.Give(tmpfs)
	plan.Call(unix.SYS_MOVE_MOUNT, nodes, "", unix.AT_FDCWD, stage, unix.MOVE_MOUNT_F_EMPTY_PATH)
	for i, m := range closed {
		plan.Doing("mount the device", m.Dest)
		node := plan.Call(unix.SYS_OPEN_TREE, nodes, devices[i].Path, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC).Result()
		plan.Call(unix.SYS_MOUNT_SETATTR, node, "", unix.AT_EMPTY_PATH, nsexec.Value(plan, unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}), unix.MOUNT_ATTR_SIZE_VER0)
		target := plan.Openat2(unix.AT_FDCWD, m.Dest, unix.O_PATH, unix.RESOLVE_NO_MAGICLINKS).Result()
		plan.Call(unix.SYS_MOVE_MOUNT, node, "", target, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
		plan.Close(node, target)
	}
	plan.Close(nodes)
	plan.Call(unix.SYS_UMOUNT2, stage, unix.MNT_DETACH)
	return nil
}

// describeNode returns the type and the numbers of a host's node, under another name.
func describeNode(source, name string) (device specs.LinuxDevice, err error) {
	fd, err := unix.Openat2(unix.AT_FDCWD, source, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return device, err
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	var filesystem unix.Statfs_t
	if err := errors.Join(unix.Fstat(fd, &stat), unix.Fstatfs(fd, &filesystem)); err != nil {
		return device, err
	}
	kind := map[uint32]string{unix.S_IFCHR: "c", unix.S_IFBLK: "b"}[stat.Mode&unix.S_IFMT]
	if kind == "" || filesystem.Type == unix.DEVPTS_SUPER_MAGIC { // a pty opens only through its own filesystem
		return device, unix.EOPNOTSUPP
	}
	return specs.LinuxDevice{Path: name, Type: kind, Major: int64(unix.Major(stat.Rdev)), Minor: int64(unix.Minor(stat.Rdev))}, nil
}
