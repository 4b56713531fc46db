package engine

import (
	"fmt"
	"path/filepath"
	"strconv"
	"unsafe"

	"github.com/opencontainers/cgroups"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/nsexec"
)

// Cgroup says how a process gets into its cgroups. The zero value leaves it in lockrun's.
type Cgroup struct {
	// Dirs are directories that exist, by controller; "" is the unified hierarchy.
	Dirs map[string]string
	// Make, if set, makes them and returns Dirs. The kernel works on the network namespace meanwhile.
	Make func() (map[string]string, error)
	// Attach, if set, makes the cgroups around a process that already exists, and returns their directories.
	Attach func(pid int) (map[string]string, error)
}

// spawnLauncher starts the executor that forks the container's process. It sets what that inherits.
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

// dismissHelper lets an idle executor exit, and reaps it when p next waits. That takes no thread.
func (p *Process) dismissHelper(helper *Process) {
	helper.Release()
	p.departed = append(p.departed, helper.Pid)
}

func (p *Process) reapHelpers() {
	for _, pid := range p.departed {
		nsexec.Reap(pid, nil)
	}
	p.departed = nil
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
	pidCell, placedCell := plan.NewSlot(), plan.NewSlot()
	executor, err := plan.Fork(func(forks func(nsexec.Step) nsexec.Step) {
		plain := func() { forks(plan.Call(unix.SYS_CLONE, flags|int(unix.SIGCHLD), 0)).Into(pidCell) }
		if cgroupDir == "" {
			plain()
			return
		}
		// Being born in the cgroup avoids a wait of up to 10 ms. Where that fails, the process is moved.
		args := nsexec.Value(plan, cloneArgs{flags: uint64(flags) | unix.CLONE_INTO_CGROUP})
		plan.Copy(cgroup, args.At(unsafe.Offsetof(cloneArgs{}.cgroup)))
		forks(plan.Call(unix.SYS_CLONE3, args, unsafe.Sizeof(cloneArgs{}))).Into(pidCell).Branch(
			func() { plan.Copy(1, placedCell) }, plain,
			unix.ENOSYS, unix.EPERM, unix.EACCES, unix.EBUSY, unix.EAGAIN, unix.ENOENT, unix.EOPNOTSUPP)
	})
	if err != nil {
		return nil, err
	}
	child := newProcess(executor, 0, p.files)
	placed := 0
	plan.FetchValue(pidCell, &child.Pid)
	plan.FetchValue(placedCell, &placed)
	err = p.Sync()
	if err == nil && cgroupDir != "" {
		child.plan.Close(cgroup)
		if placed == 0 {
			if err = cgroups.WriteCgroupProc(cgroupDir, child.Pid); err != nil {
				err = fmt.Errorf("error adding pid %d to cgroups: %w", child.Pid, err)
			}
		}
	}
	if err != nil {
		child.Abort()
		return nil, err
	}
	return child, nil
}

// joinCgroups puts the process in those cgroups that it was not born in, and returns them all.
// In v1 it moves itself: for a lone thread that skips the kernel's global lock.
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
