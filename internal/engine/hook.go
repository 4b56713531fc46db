package engine

import (
	"fmt"
	"io"
	"os"
	"syscall"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/nsexec"
	"github.com/lockrun/lockrun/internal/seccomp"
)

const maxHookOutput = 4096

// OwnPid returns the process's id as its own pid namespace knows it.
func (p *Process) OwnPid() (pid int, err error) {
	p.plan.FetchValue(p.plan.Call(unix.SYS_GETPID).Result(), &pid)
	err = p.Sync()
	return pid, err
}

// WhileDumpable calls use while the process is dumpable, so that lockrun's user can open its namespaces in /proc.
// The process must be alone in its pid namespace.
func (p *Process) WhileDumpable(use func() error) error {
	p.plan.Doing("make the process dumpable for hooks")
	p.plan.Call(unix.SYS_PRCTL, unix.PR_SET_DUMPABLE, 1)
	if err := p.Sync(); err != nil {
		return err
	}
	defer makeNonDumpable(p.plan)
	return use()
}

// RunHook runs a hook as a child of the process, with the process's current namespaces and credentials, and
// under filter if that is not nil. listen is as for [Process.Exec].
func (p *Process) RunHook(hook specs.Hook, state []byte, filter *seccomp.Filter, listen func(fd int) error) error {
	return runHook(hook, state, func(input, output *os.File) (unix.WaitStatus, bool, error) {
		plan := p.plan
		plan.Doing("start the hook")
		child, pid, err := p.forkChild(make([]int, 3))
		if err != nil {
			return 0, false, err
		}
		defer child.Release()
		if err := p.Sync(); err != nil {
			return 0, false, err
		}
		in, out := child.plan.Lend(int(input.Fd())), child.plan.Lend(int(output.Fd()))
		for number, fd := range []nsexec.Slot{in, out, out} {
			child.plan.Call(unix.SYS_DUP3, fd, number, 0)
		}
		if p.builder != nil {
			child.plan.Call(unix.SYS_FCHDIR, p.root)
			child.plan.Call(unix.SYS_UMASK, 0o022)
		}
		child.closeOtherFiles()
		if err := child.Exec(Program{Path: hook.Path, Args: hookArgs(hook), Env: hook.Env}, filter, listen); err != nil {
			return 0, false, err
		}
		return p.waitForChild(pid, hookTimeout(hook))
	})
}

func (p *Process) waitForChild(pid nsexec.Slot, timeout time.Duration) (_ unix.WaitStatus, timedOut bool, _ error) {
	plan, ready, status := p.plan, 1, 0
	plan.Doing("wait for the hook")
	if timeout > 0 {
		watched := nsexec.Value(plan, unix.PollFd{Events: unix.POLLIN})
		plan.Call(unix.SYS_PIDFD_OPEN, pid, 0).Into(watched.At(0))
		count := plan.Call(unix.SYS_PPOLL, watched, 1, nsexec.Value(plan, unix.NsecToTimespec(int64(timeout))), 0).Result()
		plan.If(count, -1, 0, func() { plan.Call(unix.SYS_KILL, pid, int(unix.SIGKILL)) }, nil)
		plan.Close(watched.At(0))
		plan.FetchValue(count, &ready)
	}
	slot := plan.NewSlot()
	plan.Call(unix.SYS_WAIT4, pid, nsexec.Address(slot), 0, 0)
	plan.FetchValue(slot, &status)
	err := p.Sync()
	return unix.WaitStatus(status), ready == 0, err
}

// RunHostHook runs a hook in lockrun's own namespaces.
func RunHostHook(hook specs.Hook, state []byte, dir string) error {
	return runHook(hook, state, func(input, output *os.File) (unix.WaitStatus, bool, error) {
		process, err := os.StartProcess(hook.Path, hookArgs(hook), &os.ProcAttr{Dir: dir, Env: hook.Env, Files: []*os.File{input, output, output}})
		if err != nil {
			return 0, false, err
		}
		var timer *time.Timer
		if timeout := hookTimeout(hook); timeout > 0 {
			timer = time.AfterFunc(timeout, func() { _ = process.Kill() })
		}
		ended, err := process.Wait()
		if err != nil {
			return 0, false, err
		}
		return unix.WaitStatus(ended.Sys().(syscall.WaitStatus)), timer != nil && !timer.Stop(), nil
	})
}

func hookArgs(hook specs.Hook) []string {
	if len(hook.Args) == 0 {
		return []string{hook.Path}
	}
	return hook.Args
}

func hookTimeout(hook specs.Hook) time.Duration {
	if hook.Timeout == nil {
		return 0
	}
	return time.Duration(min(*hook.Timeout, 1<<31)) * time.Second
}

// runHook calls run with the hook's stdin and output, and turns a failure into an error. Both are files rather
// than pipes, so that lockrun does not wait for a daemon that the hook leaves behind.
func runHook(hook specs.Hook, state []byte, run func(input, output *os.File) (unix.WaitStatus, bool, error)) error {
	input, err := memoryFile(state)
	if err != nil {
		return err
	}
	defer input.Close()
	output, err := memoryFile(nil)
	if err != nil {
		return err
	}
	defer output.Close()
	status, timedOut, err := run(input, output)
	switch {
	case err != nil:
		return err
	case timedOut:
		return fmt.Errorf("hook ran past specified timeout of %v", hookTimeout(hook))
	case status == 0:
		return nil
	}
	text, _ := io.ReadAll(io.NewSectionReader(output, 0, maxHookOutput))
	if status.Signaled() {
		return fmt.Errorf("signal: %v, output: %s", status.Signal(), text)
	}
	return fmt.Errorf("exit status %d, output: %s", status.ExitStatus(), text)
}

func memoryFile(content []byte) (*os.File, error) {
	fd, err := unix.MemfdCreate("hook", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("make the hook's stdio: %w", err)
	}
	file := os.NewFile(uintptr(fd), "hook")
	_, err = file.WriteAt(content, 0)
	return file, err
}
