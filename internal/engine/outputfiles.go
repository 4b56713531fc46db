package engine

import (
	"github.com/moby/sys/user"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sys/proctree"
)

// ChownOutputFiles gives the process's user the files that its stdio writes to, so that it can open /dev/stdout
// and /dev/stderr. A change that is refused only leaves it unable to. It comes before [Process.Confine].
func (p *Process) ChownOutputFiles(uid uint32) {
	if uid == 0 && !p.inUserNamespace {
		return
	}
	for number, fd := range p.files[:3] {
		// Only lockrun can give away a file whose owner is outside the user namespace. But where lockrun
		// is an ordinary user, only the process can give one to a subordinate id.
		if fd >= 0 && isRestrictedOutput(fd) && unix.Fchown(fd, p.hostUID(uid), -1) != nil {
			p.plan.Call(unix.SYS_FCHOWN, number, uid, -1).TolerateAll()
		}
	}
}

// isRestrictedOutput reports whether fd writes to a file or named pipe that not everyone may write to.
// An input, a device and a file with private content are never given away, since their owner could read or
// write what the descriptor does not let it.
func isRestrictedOutput(fd int) bool {
	var stat unix.Stat_t
	var filesystem unix.Statfs_t
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	if err != nil || flags&unix.O_ACCMODE == unix.O_RDONLY || unix.Fstat(fd, &stat) != nil || stat.Mode&unix.S_IWOTH != 0 {
		return false
	}
	kind := stat.Mode & unix.S_IFMT
	if kind == unix.S_IFREG {
		return stat.Size == 0 || stat.Mode&unix.S_IROTH != 0
	}
	return kind == unix.S_IFIFO && unix.Fstatfs(fd, &filesystem) == nil && filesystem.Type != unix.PIPEFS_MAGIC
}

// hostUID returns what one of the process's user ids is to lockrun, or -1 if it is not mapped.
func (p *Process) hostUID(uid uint32) int {
	if !p.inUserNamespace {
		return int(uid)
	}
	mappings, _ := user.ParseIDMapFile(proctree.Path(p.Pid, "uid_map"))
	for _, m := range mappings {
		if offset := int64(uid) - m.ID; offset >= 0 && offset < m.Count {
			return int(m.ParentID + offset)
		}
	}
	return -1
}
