package engine

import (
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/nsexec"
)

// Terminal asks for a pty from the container's devpts as the controlling terminal.
type Terminal struct {
	// Replaces lists the descriptors, out of 0, 1 and 2, that become the pty.
	Replaces []int
	// Console bind-mounts it on /dev/console too.
	Console bool
	Size    *specs.Box
	Owner   uint32
	// Opened is given the master. The program does not start before it returns.
	Opened func(master int) error
}

// controlTerminal makes fd, a pty of the host, the controlling terminal. The process must be a session leader.
func (p *Process) controlTerminal(fd int) {
	p.terminal = p.plan.Call(unix.SYS_FCNTL, fd, unix.F_DUPFD_CLOEXEC, 0).Keep()
	p.plan.Call(unix.SYS_IOCTL, fd, unix.TIOCSCTTY, 0)
}

// OpenTerminal plans the pty. For a new container it comes before [Process.EnterRoot].
func (p *Process) OpenTerminal(t Terminal) {
	plan := p.plan
	plan.Doing("open a pty in the container's /dev/pts")
	dir := plan.OpenIn(p.root, "/dev/pts", nsexec.CreateNothing, unix.O_DIRECTORY).Result()
	plan.Check(plan.FilesystemType(dir), -1, unix.DEVPTS_SUPER_MAGIC, unix.ENODEV)
	master := plan.Openat2(dir, "ptmx", unix.O_RDWR|unix.O_NOCTTY, unix.RESOLVE_NO_XDEV|unix.RESOLVE_NO_SYMLINKS).Result()
	plan.Call(unix.SYS_IOCTL, master, unix.TIOCSPTLCK, nsexec.Value(plan, int32(0)))
	// The peer is opened by ioctl, because its path could lead elsewhere.
	p.terminal = plan.Call(unix.SYS_IOCTL, master, unix.TIOCGPTPEER, unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC).Keep()
	if t.Size != nil {
		plan.Call(unix.SYS_IOCTL, master, unix.TIOCSWINSZ, nsexec.Value(plan, unix.Winsize{Row: uint16(t.Size.Height), Col: uint16(t.Size.Width)}))
	}
	plan.Call(unix.SYS_FCHOWN, p.terminal, t.Owner, -1)
	if t.Console {
		plan.Doing("mount the pty on /dev/console")
		tree := plan.Call(unix.SYS_OPEN_TREE, p.terminal, "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_EMPTY_PATH).Result()
		p.builder.BindFile(tree, "/dev/console")
		plan.Close(tree)
	}
	plan.Doing("make the pty the controlling terminal")
	plan.Call(unix.SYS_IOCTL, p.terminal, unix.TIOCSCTTY, 0)
	for _, fd := range t.Replaces {
		plan.Call(unix.SYS_DUP3, p.terminal, fd, 0)
		p.files[fd] = -1
	}
	plan.FetchFile(master, t.Opened)
	plan.Close(master, dir)
}
