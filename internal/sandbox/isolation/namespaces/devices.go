package namespaces

import (
	"errors"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/engine"
	"github.com/lockrun/lockrun/internal/nsexec"
	"github.com/lockrun/lockrun/internal/sandbox/view"
)

const openToAll = 0o666

// replaceClosedDevices serves a root caller's sandbox, whose spare ids can open only a node that is open to all. The
// host's /dev cannot be id-mapped, so each other node is covered by a new one with the same numbers, which only the
// sandbox can reach. The process must have entered its root.
func (s *sandbox) replaceClosedDevices(plan *nsexec.Plan) error {
	var closed []view.Mount
	for _, m := range s.View.Mounts {
		if s.User.HasSpareIDs && m.ByDevice && m.Mode&openToAll != openToAll {
			closed = append(closed, m)
		}
	}
	if len(closed) == 0 {
		return nil
	}
	tmpfs, err := newTmpfs()
	if err != nil {
		return &engine.IdmapError{Source: closed[0].Source, Err: err}
	}
	for i, m := range closed {
		if err := copyNode(m.Source, tmpfs, strconv.Itoa(i)); err != nil {
			unix.Close(tmpfs)
			return &engine.IdmapError{Source: m.Source, Err: err}
		}
	}
	// Linux before 6.15 cannot bind from a detached mount. Every sandbox has this directory.
	const stage = "/dev/pts"
	plan.Doing("mount the devices")
	nodes := plan.Give(tmpfs)
	plan.Call(unix.SYS_MOVE_MOUNT, nodes, "", unix.AT_FDCWD, stage, unix.MOVE_MOUNT_F_EMPTY_PATH)
	for i, m := range closed {
		plan.Doing("mount the device", m.Dest)
		node := plan.Call(unix.SYS_OPEN_TREE, nodes, strconv.Itoa(i), unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC).Result()
		plan.Call(unix.SYS_MOUNT_SETATTR, node, "", unix.AT_EMPTY_PATH, nsexec.Value(plan, unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}), unix.MOUNT_ATTR_SIZE_VER0)
		target := plan.Openat2(unix.AT_FDCWD, m.Dest, unix.O_PATH, unix.RESOLVE_NO_MAGICLINKS).Result()
		plan.Call(unix.SYS_MOVE_MOUNT, node, "", target, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
		plan.Close(node, target)
	}
	plan.Close(nodes)
	plan.Call(unix.SYS_UMOUNT2, stage, unix.MNT_DETACH)
	return nil
}

// newTmpfs returns a detached one. Unlike one that the sandbox's user namespace makes, it can hold devices.
func newTmpfs() (int, error) {
	context, err := unix.Fsopen("tmpfs", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return -1, err
	}
	defer unix.Close(context)
	if err := unix.FsconfigCreate(context); err != nil {
		return -1, err
	}
	return unix.Fsmount(context, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_NOSUID)
}

func copyNode(source string, dir int, name string) error {
	fd, err := unix.Openat2(unix.AT_FDCWD, source, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	var filesystem unix.Statfs_t
	if err := errors.Join(unix.Fstat(fd, &stat), unix.Fstatfs(fd, &filesystem)); err != nil {
		return err
	}
	if filesystem.Type == unix.DEVPTS_SUPER_MAGIC { // a pty opens only through its own filesystem
		return unix.EOPNOTSUPP
	}
	if err := unix.Mknodat(dir, name, stat.Mode&unix.S_IFMT, int(stat.Rdev)); err != nil {
		return err
	}
	return unix.Fchmodat(dir, name, openToAll, 0)
}
