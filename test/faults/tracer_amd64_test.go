package faults_test

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/test/testbed"
)

// step is one system call of an executor, named so that it is the same in every run.
type step struct {
	// depth is how many executors the caller is forked from, and nth counts such calls at that depth.
	depth, number, nth int
}

// notSteps are the system calls that are never made to fail: those with which an executor reads plans, replies,
// waits and exits, and close, which frees its descriptor whatever it returns.
var notSteps = []int{unix.SYS_RECVMSG, unix.SYS_READ, unix.SYS_SENDTO, unix.SYS_PPOLL, unix.SYS_WAIT4, unix.SYS_EXIT_GROUP, unix.SYS_CLOSE}

type tracee struct {
	// isLockrun is set for the Go program, and isExecutor for the C one.
	isLockrun, isExecutor, inCall bool
	depth                         int
	// failed is set if a step has failed in this process, or in one that it was forked from.
	failed bool
}

// trace is a run of lockrun under ptrace, in which one step may be made to fail, or the answers are those of an older kernel.
type trace struct {
	fail   step
	errno  unix.Errno
	kernel *kernel

	testbed.Outcome
	pid      int
	steps    []step
	injected bool
	// wentOn is set if a process ran a program after one of its steps had failed.
	wentOn bool

	lockrun os.FileInfo
	// mutex guards tracees against killAll.
	mutex   sync.Mutex
	tracees map[int]*tracee
	counts  map[step]int
}

// run returns once every process of the run is gone.
func (r *trace) run(t *testing.T, cmd *exec.Cmd) {
	runtime.LockOSThread() // a tracer is a thread
	defer runtime.UnlockOSThread()
	files, paths := []uintptr{}, []string{os.DevNull, testbed.SharedDir(t) + "/out" + fmt.Sprint(unix.Gettid()), testbed.SharedDir(t) + "/err" + fmt.Sprint(unix.Gettid())}
	for _, path := range paths {
		file, err := os.Create(path)
		testbed.Must(t, err)
		defer file.Close()
		files = append(files, file.Fd())
	}
	var err error
	r.lockrun, err = os.Stat(openBinary(t))
	testbed.Must(t, err)
	attributes := cmp.Or(cmd.SysProcAttr, &syscall.SysProcAttr{})
	attributes.Ptrace = true
	r.pid, err = syscall.ForkExec(cmd.Path, cmd.Args, &syscall.ProcAttr{Dir: cmd.Dir, Env: cmd.Env, Files: files, Sys: attributes})
	testbed.Must(t, err)
	_, err = unix.Wait4(r.pid, nil, 0, nil)
	testbed.Must(t, errors.Join(err, unix.PtraceSetOptions(r.pid, unix.PTRACE_O_EXITKILL|unix.PTRACE_O_TRACESYSGOOD|
		unix.PTRACE_O_TRACECLONE|unix.PTRACE_O_TRACEFORK|unix.PTRACE_O_TRACEVFORK|unix.PTRACE_O_TRACEEXEC)))
	r.tracees, r.counts = map[int]*tracee{r.pid: {}}, map[step]int{}
	defer time.AfterFunc(testbed.Patience, func() {
		t.Error("these processes did not end:", r.killAll())
	}).Stop()
	r.resume(r.pid, 0)
	r.follow()
	r.Args, r.Stdout, r.Stderr = cmd.Args, testbed.ReadFile(t, paths[1]), testbed.ReadFile(t, paths[2])
}

func (r *trace) killAll() []int {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for pid := range r.tracees {
		_ = unix.Kill(pid, unix.SIGKILL)
	}
	return slices.Sorted(maps.Keys(r.tracees))
}

func (r *trace) follow() {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	// A new process stops once, and so does its parent. It goes on when both have been seen.
	newborn := map[int]bool{}
	meet := func(pid int) {
		if newborn[pid] = !newborn[pid]; !newborn[pid] {
			r.resume(pid, 0)
		}
	}
	for {
		var status unix.WaitStatus
		r.mutex.Unlock()
		// This thread may have started another test's command. WCLONE leaves that to its owner, and still reports every tracee.
		pid, err := unix.Wait4(-1, &status, unix.WCLONE|unix.WNOTHREAD, nil)
		r.mutex.Lock()
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return
		case !status.Stopped():
			if delete(r.tracees, pid); pid == r.pid {
				r.Code = status.ExitStatus()
			}
		case r.tracees[pid] == nil || newborn[pid]:
			meet(pid)
		case status.StopSignal() == unix.SIGTRAP|0x80:
			r.atCall(pid)
			r.resume(pid, 0)
		case status.TrapCause() == unix.PTRACE_EVENT_EXEC:
			r.atExec(pid)
		case status.TrapCause() > 0:
			if child, err := unix.PtraceGetEventMsg(pid); err == nil {
				parent := r.tracees[pid]
				r.tracees[int(child)] = &tracee{isLockrun: parent.isLockrun, isExecutor: parent.isExecutor, depth: parent.depth + 1, failed: parent.failed}
				meet(int(child))
			}
			r.resume(pid, 0)
		default:
			r.resume(pid, status.StopSignal())
		}
	}
}

// resume fails only if the process has been killed meanwhile.
func (r *trace) resume(pid int, signal unix.Signal) {
	if process := r.tracees[pid]; process != nil && (process.isExecutor && !r.injected || process.isLockrun) {
		_ = unix.PtraceSyscall(pid, int(signal))
	} else {
		_ = unix.PtraceCont(pid, int(signal))
	}
}

func (r *trace) atExec(pid int) {
	link, before := fmt.Sprintf("/proc/%d/exe", pid), r.tracees[pid]
	program, _ := os.Readlink(link)
	r.wentOn = r.wentOn || before.failed
	r.tracees[pid] = &tracee{isExecutor: strings.HasPrefix(program, "/memfd:lockrun"), inCall: true}
	if r.kernel != nil {
		if before.isExecutor { // it is the command, which --why may want to trace
			delete(r.tracees, pid)
			_ = unix.PtraceDetach(pid)
			return
		}
		file, err := os.Stat(link)
		r.tracees[pid].isLockrun = err == nil && os.SameFile(file, r.lockrun)
	}
	r.resume(pid, 0)
}

func (r *trace) atCall(pid int) {
	process := r.tracees[pid]
	var registers unix.PtraceRegs
	if process.inCall = !process.inCall; !process.inCall || r.injected || unix.PtraceGetRegs(pid, &registers) != nil {
		return
	}
	if r.kernel != nil {
		if result, differs := r.kernel.answer(newCall(pid, &registers)); differs {
			skipCall(pid, registers, result)
		}
		return
	}
	kind := step{depth: process.depth, number: int(registers.Orig_rax)}
	if slices.Contains(notSteps, kind.number) {
		return
	}
	r.counts[kind]++
	this := step{kind.depth, kind.number, r.counts[kind]}
	if r.steps = append(r.steps, this); this == r.fail {
		process.failed = skipCall(pid, registers, -int(r.errno))
		r.injected = process.failed
	}
}

// skipCall gives a call its result. The kernel skips a call numbered -1, and leaves the result as it is.
func skipCall(pid int, registers unix.PtraceRegs, result int) (skipped bool) {
	registers.Orig_rax, registers.Rax = ^uint64(0), uint64(result)
	return unix.PtraceSetRegs(pid, &registers) == nil
}
