package engine

import (
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/sys/proctree"
)

// JoinOptions describe an additional process for a running container.
type JoinOptions struct {
	// Pid and Pidfd are the container's first process.
	Pid, Pidfd int
	// Root is the container's root directory, used only if it has no mount namespace.
	Root    string
	Process *specs.Process
	Files   []int
	Cgroup  Cgroup
	Events  event.Sink
}

// Join starts a process in a running container's namespaces, cgroups and root. By the time that the
// container can see it, it is non-dumpable and has no directory of the host open.
func Join(o JoinOptions) (process *Process, err error) {
	if err := ValidateProcess(o.Process); err != nil {
		return nil, err
	}
	launcher, err := spawnLauncher(o.Files, o.Process)
	if err != nil {
		return nil, err
	}
	dismiss := func(helper *Process) {
		if process != nil {
			process.dismissHelper(helper)
		} else {
			helper.dismiss()
		}
	}
	defer dismiss(launcher)
	writeKernelSettings(launcher.plan, nil, o.Process) // the labels are inherited
	makeNonDumpable(launcher.plan)
	if affinity := o.Process.ExecCPUAffinity; affinity != nil {
		setAffinity(launcher.plan, affinity.Initial)
	}
	// CLONE_INTO_CGROUP needs a descriptor of the cgroup, so it gets a fork of its own, outside the container.
	if dir := o.Cgroup.Dirs[""]; dir != "" && o.Cgroup.Attach == nil {
		if launcher, err = launcher.fork(0, dir); err != nil {
			return nil, err
		}
		defer dismiss(launcher)
	}

	flags := 0
	for kind, namespace := range namespaceKinds {
		path := proctree.Path(o.Pid, "ns/"+namespace.file)
		if unix.Access("/proc/self/ns/"+namespace.file, unix.F_OK) == nil && !isOwnNamespace(specs.LinuxNamespace{Type: kind, Path: path}) {
			flags |= namespace.flag
		}
	}
	plan := launcher.plan
	plan.Doing("join the container's namespaces")
	if flags&unix.CLONE_NEWNS == 0 {
		plan.Call(unix.SYS_CHROOT, o.Root)
		plan.Call(unix.SYS_CHDIR, "/")
	}
	if flags != 0 {
		pidfd := plan.Lend(o.Pidfd)
		plan.Call(unix.SYS_SETNS, pidfd, flags)
		plan.Close(pidfd)
	}
	if flags&unix.CLONE_NEWUSER != 0 { // EINVAL: the namespace has no root; the process's own ids come later
		plan.Call(unix.SYS_SETRESGID, 0, 0, 0).Tolerate(unix.EINVAL)
		plan.Call(unix.SYS_SETRESUID, 0, 0, 0).Tolerate(unix.EINVAL)
	}
	makeNonDumpable(plan)
	process, err = launcher.fork(0, "")
	if err != nil {
		return nil, err
	}
	if _, err := process.joinCgroups(o.Cgroup); err != nil {
		process.Abort()
		return nil, err
	}
	process.inUserNamespace, process.events = flags&unix.CLONE_NEWUSER != 0, o.Events
	plan = process.plan
	startSession(plan)
	process.root = plan.Open("/", unix.O_PATH).Keep()
	return process, nil
}
