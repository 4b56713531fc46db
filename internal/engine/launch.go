package engine

import (
	"fmt"
	"path/filepath"
	"strconv"
	"unsafe"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/cgroups"
	"github.com/lockrun/lockrun/internal/nsexec"
)

// Cgroup says how a process gets into its cgroups. The zero value leaves it in lockrun's.
type Cgroup struct {
	// Dirs are existing cgroups, by controller; "" is the unified hierarchy.
	Dirs map[string]string
	// Make, if set, creates the cgroups and returns Dirs. The network namespace is created at the same time.
	Make func() (map[string]string, error)
	// Attach, if set, puts a process that already exists into its cgroups, and returns their directories.
	Attach func(pid int) (map[string]string, error)
}

// spawnLauncher starts the executor that forks the container's process. It sets the OOM score and hard
// limits for that process to inherit.
func spawnLauncher(files []int, process *specs.Process) (*Process, error) {
	executor, pid, err := nsexec.Spawn(files)
	if err != nil {
		return nil, err
	}
	launcher := newProcess(executor, pid, files)
	if process == nil {
		return launcher, nil
	}
	if process.OOMScoreAdj != nil {
		err = writeProcFile(pid, "oom_score_adj", strconv.Itoa(*process.OOMScoreAdj))
	}
	if err == nil {
		err = raiseHardLimits(launcher.plan, process.Rlimits)
	}
	if err != nil {
		launcher.Abort()
		return nil, err
	}
	return launcher, nil
}

// dismiss lets an idle executor exit, without waiting for it.
func (p *Process) dismiss() {
	p.Release()
	go nsexec.Reap(p.Pid, nil)
}

// dismissHelper lets an idle executor exit, and reaps it when p next waits. Unlike dismiss, it needs no thread.
func (p *Process) dismissHelper(helper *Process) {
	helper.Release()
	p.dismissed = append(p.dismissed, helper.Pid)
}

func (p *Process) reapHelpers() {
	for _, pid := range p.dismissed {
		nsexec.Reap(pid, nil)
	}
	p.dismissed = nil
}

func (p *Process) dismissLauncher() {
	if p.launcher != nil {
		p.dismissHelper(p.launcher)
		p.launcher = nil
	}
}

// cloneArgs is the kernel's clone_args.
type cloneArgs struct {
	flags  uint64
	_      [9]uint64
	cgroup uint64
}

// fork starts a sibling of p in new namespaces, and in a cgroup v2 directory if one is named.
func (p *Process) fork(newNamespaces int, cgroupDir string) (*Process, error) {
	plan, flags := p.plan, newNamespaces|unix.CLONE_PARENT
	var cgroup nsexec.Slot
	if cgroupDir != "" {
		fd, err := unix.Open(cgroupDir, unix.O_PATH|unix.O_CLOEXEC, 0)
		if err != nil {
			return nil, fmt.Errorf("open the cgroup %s: %w", cgroupDir, err)
		}
		cgroup = plan.Keep(plan.Give(fd))
	}
	plan.Doing("start the container's process")
	if newNamespaces != 0 {
		plan.Doing("create the namespaces")
	}
	pidSlot, placedSlot := plan.NewSlot(), plan.NewSlot()
	executor, err := plan.Fork(func(forks func(nsexec.Step) nsexec.Step) {
		plain := func() { forks(plan.Call(unix.SYS_CLONE, flags|int(unix.SIGCHLD), 0)).Into(pidSlot) }
		if cgroupDir == "" {
			plain()
			return
		}
		// CLONE_INTO_CGROUP avoids a wait of up to 10 ms. If it fails, the process is moved afterwards.
		args := nsexec.Value(plan, cloneArgs{flags: uint64(flags) | unix.CLONE_INTO_CGROUP})
		plan.Copy(cgroup, args.At(unsafe.Offsetof(cloneArgs{}.cgroup)))
		forks(plan.Call(unix.SYS_CLONE3, args, unsafe.Sizeof(cloneArgs{}))).Into(pidSlot).Branch(
			func() { plan.Copy(1, placedSlot) }, plain,
			unix.ENOSYS, unix.EPERM, unix.EACCES, unix.EBUSY, unix.EAGAIN, unix.ENOENT, unix.EOPNOTSUPP)
	})
	if err != nil {
		return nil, err
	}
	child := newProcess(executor, 0, p.files)
	placed := 0
	plan.FetchValue(pidSlot, &child.Pid)
	plan.FetchValue(placedSlot, &placed)
	err = p.Sync()
	if err == nil && cgroupDir != "" {
		child.plan.Close(cgroup)
		if placed == 0 {
			err = cgroups.Enter(map[string]string{"": cgroupDir}, child.Pid)
		}
	}
	if err != nil {
		child.Abort()
		return nil, err
	}
	return child, nil
}

// joinCgroups puts the process in the cgroups that it was not cloned into, and returns all of its cgroups.
// In v1 the process moves itself, because the kernel then skips a global lock.
func (p *Process) joinCgroups(cgroup Cgroup) (map[string]string, error) {
	if cgroup.Attach != nil {
		return cgroup.Attach(p.Pid)
	}
	joined := map[string]bool{}
	for controller, dir := range cgroup.Dirs {
		if controller == "" || joined[dir] {
			continue
		}
		joined[dir] = true
		fd, err := unix.Open(filepath.Join(dir, "tasks"), unix.O_WRONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			return nil, fmt.Errorf("join the cgroup %s: %w", dir, err)
		}
		p.plan.Doing("join the cgroup", dir)
		tasks := p.plan.Give(fd)
		p.plan.Write(tasks, "0")
		p.plan.Close(tasks)
	}
	return cgroup.Dirs, nil
}
