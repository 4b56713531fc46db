package engine

import (
	"fmt"
	"unsafe"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/nsexec"
)

// Visit describes a further process for a container that is running.
type Visit struct {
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
// container can see it, it is non-dumpable and holds no directory of the host.
func Join(v Visit) (process *Process, err error) {
	if err := ValidateProcess(v.Process); err != nil {
		return nil, err
	}
	launcher, err := spawnLauncher(v.Files, v.Process)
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
	writeKernelSettings(launcher.plan, nil, v.Process) // the labels are inherited
	forbidInspection(launcher.plan)
	if affinity := v.Process.ExecCPUAffinity; affinity != nil {
		setAffinity(launcher.plan, affinity.Initial)
	}
	// Being born in a cgroup takes its directory, so that is a step of its own, outside the container.
	if dir := v.Cgroup.Dirs[""]; dir != "" && v.Cgroup.Attach == nil {
		if launcher, err = launcher.fork(0, dir); err != nil {
			return nil, err
		}
		defer dismiss(launcher)
	}

	flags := 0
	for kind, namespace := range namespaceKinds {
		path := procPath(v.Pid, "ns/"+namespace.file)
		if unix.Access("/proc/self/ns/"+namespace.file, unix.F_OK) == nil && !isOwnNamespace(specs.LinuxNamespace{Type: kind, Path: path}) {
			flags |= namespace.flag
		}
	}
	plan := launcher.plan
	plan.Doing("join the container's namespaces")
	if flags&unix.CLONE_NEWNS == 0 {
		plan.Call(unix.SYS_CHROOT, v.Root)
		plan.Call(unix.SYS_CHDIR, "/")
	}
	if flags != 0 {
		pidfd := plan.Lend(v.Pidfd)
		plan.Call(unix.SYS_SETNS, pidfd, flags)
		plan.Close(pidfd)
	}
	if flags&unix.CLONE_NEWUSER != 0 { // EINVAL: the namespace has no root; the process's own ids come later
		plan.Call(unix.SYS_SETRESGID, 0, 0, 0).Tolerate(unix.EINVAL)
		plan.Call(unix.SYS_SETRESUID, 0, 0, 0).Tolerate(unix.EINVAL)
	}
	forbidInspection(plan)
	process, err = launcher.fork(0, "")
	if err != nil {
		return nil, err
	}
	if _, err := process.joinCgroups(v.Cgroup); err != nil {
		process.Abort()
		return nil, err
	}
	process.inUserNamespace, process.events = flags&unix.CLONE_NEWUSER != 0, v.Events
	plan = process.plan
	plan.Doing("start a session")
	plan.Call(unix.SYS_SETSID)
	process.root = plan.Open("/", unix.O_PATH).Keep()
	return process, nil
}

// Park makes a confined process wait until [Resume] connects to a listening socket, or a signal tells
// it to end. It outlives lockrun.
func (p *Process) Park(listener int) error {
	defer p.Release()
	plan, control := p.plan, len(p.files)
	plan.Doing("wait to be started")
	// The first process of a pid namespace is sent only the signals that it handles or blocks.
	ending := []unix.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM}
	var mask uint64
	for _, signal := range ending {
		mask |= 1 << (signal - 1)
	}
	plan.Call(unix.SYS_RT_SIGPROCMASK, unix.SIG_BLOCK, nsexec.Value(plan, mask), 0, 8)
	signals := plan.Call(unix.SYS_SIGNALFD4, -1, nsexec.Value(plan, mask), 8, unix.SFD_NONBLOCK|unix.SFD_CLOEXEC).Keep()
	if err := p.Sync(); err != nil {
		return err
	}

	socket := plan.Lend(listener)
	watched := nsexec.Value(plan, [2]unix.PollFd{{Events: unix.POLLIN}, {Events: unix.POLLIN}})
	plan.Copy(socket, watched.At(0))
	plan.Copy(signals, watched.At(unsafe.Sizeof(unix.PollFd{})))
	plan.Call(unix.SYS_PPOLL, watched, 2, 0, 0)
	received := nsexec.Value(plan, unix.SignalfdSiginfo{})
	plan.Call(unix.SYS_READ, signals, received, unsafe.Sizeof(unix.SignalfdSiginfo{})).Tolerate(unix.EAGAIN)
	for _, signal := range ending {
		plan.If(received.At(0), -1, int(signal), func() { plan.Call(unix.SYS_EXIT_GROUP, 128+int(signal)) }, nil)
	}

	accepted := plan.Call(unix.SYS_ACCEPT4, socket, 0, 0, unix.SOCK_CLOEXEC).Result()
	plan.Call(unix.SYS_DUP3, accepted, control, unix.O_CLOEXEC)
	plan.Close(socket, accepted, signals)
	plan.Call(unix.SYS_RT_SIGPROCMASK, unix.SIG_UNBLOCK, nsexec.Value(plan, mask), 0, 8)
	return plan.Send()
}

// Resume takes over a parked process through a socket connected to its listener.
func Resume(socket int) (*Process, error) {
	executor, err := nsexec.Attach(socket)
	if err != nil {
		return nil, fmt.Errorf("reach the container's process: %w", err)
	}
	return newProcess(executor, 0, nil), nil
}
