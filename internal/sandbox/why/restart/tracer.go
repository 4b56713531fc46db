package restart

import (
	"errors"
	"os"
	"os/signal"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// tracer is the one thread that may make ptrace calls for its tracees. It ends once it has none.
type tracer struct {
	restarter *Restarter
	requests  chan int
	attached  chan struct{}
	mustEnd   chan struct{}
	// ended is closed just before the thread exits. tid is set by then.
	ended     chan struct{}
	tid       int
	hasSeized bool
}

func startTracer(r *Restarter) *tracer {
	t := &tracer{restarter: r, requests: make(chan int), attached: make(chan struct{}), mustEnd: make(chan struct{}), ended: make(chan struct{})}
	go onDisposableThread(t.run)
	return t
}

// onDisposableThread does work on a thread that exits afterwards. Go never lets the main thread exit.
func onDisposableThread(work func()) {
	runtime.LockOSThread()
	if unix.Gettid() != os.Getpid() {
		work()
		return
	}
	defer runtime.UnlockOSThread()
	started := make(chan struct{})
	go onDisposableThread(func() {
		close(started)
		work()
	})
	<-started
}

// attach traces a thread if that is permitted. It returns false if the tracer is nil or has ended.
func (t *tracer) attach(tid int) bool {
	if t == nil {
		return false
	}
	select {
	case t.requests <- tid:
		<-t.attached
		return true
	case <-t.ended:
		return false
	}
}

// stop returns once nothing is traced. PTRACE_DETACH would need each tracee to stop, which one that waits for
// the broker cannot. But the kernel detaches them all when their tracer exits.
func (t *tracer) stop() {
	if t == nil {
		return
	}
	close(t.mustEnd)
	<-t.ended
	for start := time.Now(); unix.Tgkill(os.Getpid(), t.tid, 0) == nil && time.Since(start) < time.Second; {
		time.Sleep(100 * time.Microsecond)
	}
}

func (t *tracer) run() {
	defer close(t.ended)
	t.tid = unix.Gettid()
	changed := make(chan os.Signal, 1)
	signal.Notify(changed, unix.SIGCHLD)
	defer signal.Stop(changed)
	for hasTracees := true; hasTracees; {
		select {
		case tid := <-t.requests:
			t.seize(tid)
			t.attached <- struct{}{}
		case <-changed:
			if !t.hasSeized { // it was for another of lockrun's children
				continue
			}
		case <-t.mustEnd:
			return
		}
		hasTracees = t.resumeAll()
	}
}

func (t *tracer) seize(tid int) {
	// A child inherits the handlers, and a new program has none. A vfork child does little but run one.
	const options = unix.PTRACE_O_TRACEFORK | unix.PTRACE_O_TRACECLONE | unix.PTRACE_O_TRACEEXEC
	t.hasSeized = true
	if _, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_SEIZE, uintptr(tid), 0, options, 0, 0); errno == 0 {
		t.restarter.update(tid, &thread{})
	} else {
		t.restarter.update(tid, nil)
	}
}

// resumeAll deals with each tracee that has stopped or ended, and reports whether any are left.
func (t *tracer) resumeAll() bool {
	for {
		var status unix.WaitStatus
		// These flags leave out lockrun's own children. Tracees always count.
		switch tid, err := unix.Wait4(-1, &status, unix.WNOHANG|unix.WCLONE|unix.WNOTHREAD, nil); {
		case errors.Is(err, unix.EINTR):
		case err != nil || tid == 0:
			return err == nil
		case status.Stopped():
			t.resume(tid, status.StopSignal(), int(status>>16))
		default:
			t.restarter.update(tid, nil)
		}
	}
}

// resume ignores errors, which mean that the tracee has been killed.
func (t *tracer) resume(tid int, stoppedBy unix.Signal, event int) {
	switch {
	case event == 0: // a signal is about to be delivered
		restartIf(tid, t.restarter.wasOnlyWaiting)
		_ = unix.PtraceCont(tid, int(stoppedBy))
	case event == unix.PTRACE_EVENT_EXEC:
		t.restarter.update(tid, nil)
		_ = unix.PtraceDetach(tid)
	case event == unix.PTRACE_EVENT_STOP && stoppedBy != unix.SIGTRAP: // job control then sees an ordinary stopped process
		t.restarter.update(tid, &thread{isDetached: true})
		_ = unix.PtraceDetach(tid)
	case event == unix.PTRACE_EVENT_STOP: // it is new, or has had a SIGCONT
		t.restarter.update(tid, &thread{})
		_ = unix.PtraceCont(tid, 0)
	default:
		_ = unix.PtraceCont(tid, 0)
	}
}
