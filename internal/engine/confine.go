package engine

import (
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/landlock"
	"github.com/lockrun/lockrun/internal/nsexec"
)

// Confine gives the process its user, capabilities, working directory and Landlock rulesets, closes
// every descriptor that the program should not have, and finds the program as that user.
func (p *Process) Confine(process *specs.Process, rulesets []*landlock.Ruleset) (Program, error) {
	plan := p.plan
	p.prepareStdio(process.User)
	home := p.findHome(process)
	p.takeOnIdentity(process)
	for _, ruleset := range rulesets {
		ruleset.Enforce(plan, p.root)
	}
	p.closeOtherFiles()
	search := planSearch(plan, process)
	if err := p.Sync(); err != nil {
		return Program{}, err
	}
	path, err := search.outcome()
	return Program{Path: path, Args: process.Args, Env: environment(process.Env, *home), Rlimits: process.Rlimits}, err
}

// takeOnIdentity plans the process's umask, working directory, user and capabilities.
func (p *Process) takeOnIdentity(process *specs.Process) {
	plan, umask := p.plan, uint32(0o022)
	if process.User.Umask != nil {
		umask = *process.User.Umask
	}
	plan.Call(unix.SYS_UMASK, umask)

	// chdir is tried before and after the change of user. The directory may be accessible only to the runtime or,
	// on NFS, only to the user.
	entered := plan.NewSlot()
	p.enterDirectory(process.Cwd, entered, unix.EACCES)
	takeCredentials(plan, process, p.droppedBounding, p.events)
	plan.If(entered, -1, 0, func() { p.enterDirectory(process.Cwd, entered) }, nil)
}

// enterDirectory resolves inside the root and follows no /proc/self/fd link, so it cannot end up outside.
func (p *Process) enterDirectory(dir string, entered nsexec.Slot, tolerated ...unix.Errno) {
	plan := p.plan
	plan.Doing("chdir to cwd", dir)
	open := plan.OpenIn(p.root, dir, nsexec.CreateNothing, unix.O_DIRECTORY)
	open.Branch(func() {
		fd := open.Result()
		plan.Call(unix.SYS_FCHDIR, fd).Branch(func() { plan.Copy(1, entered) }, nil, tolerated...)
		plan.Close(fd)
	}, nil, tolerated...)
}

// closeOtherFiles closes all but the program's descriptors and the control socket. Close-on-exec is not enough,
// because execve resolves a path such as /proc/self/fd/N before it closes anything.
func (p *Process) closeOtherFiles() {
	plan, control := p.plan, len(p.files)
	plan.Doing("close the runtime's descriptors")
	plan.Call(unix.SYS_DUP3, nsexec.Control, control, unix.O_CLOEXEC).Tolerate(unix.EINVAL) // it is there already
	plan.Copy(control, nsexec.Control)
	plan.Call(unix.SYS_CLOSE_RANGE, control+1, ^uint32(0), 0)
}

// prepareStdio lets the process's user open /dev/stdin, /dev/stdout and /dev/stderr. It also replaces the host's
// null device with the container's, so that the program cannot chmod or chown the host's.
func (p *Process) prepareStdio(user specs.User) {
	plan := p.plan
	for number, fd := range p.files[:3] {
		var stat unix.Stat_t
		if fd < 0 || unix.Fstat(fd, &stat) != nil {
			continue
		}
		if stat.Mode&unix.S_IFMT == unix.S_IFIFO && (user.UID != 0 || p.inUserNamespace) {
			letOthersReopenPipe(fd, stat.Mode)
		}
		if stat.Mode&unix.S_IFMT == unix.S_IFCHR && stat.Rdev == unix.Mkdev(1, 3) {
			plan.Doing("reopen /dev/null inside the container")
			null := plan.Openat2(p.root, "/dev/null", unix.O_RDWR|unix.O_NOCTTY|unix.O_NONBLOCK, unix.RESOLVE_IN_ROOT|unix.RESOLVE_NO_MAGICLINKS).Result()
			plan.RequireDevice(null, unix.S_IFCHR, 1, 3)
			plan.Call(unix.SYS_FCNTL, null, unix.F_SETFL, 0)
			plan.Call(unix.SYS_DUP3, null, number, 0)
			plan.Close(null)
		}
	}
}

// letOthersReopenPipe lets every user open this end of an unnamed pipe. That is safe, because only a process that
// has the pipe has a path to it. If it fails, the program merely cannot open /dev/stdout.
func letOthersReopenPipe(fd int, mode uint32) {
	var filesystem unix.Statfs_t
	if unix.Fstatfs(fd, &filesystem) != nil || filesystem.Type != unix.PIPEFS_MAGIC {
		return
	}
	bits := uint32(0o022)
	if flags, _ := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0); flags&unix.O_ACCMODE == unix.O_RDONLY {
		bits = 0o044
	}
	_ = unix.Fchmod(fd, mode&0o777|bits)
}
