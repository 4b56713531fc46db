package nsexec

import (
	"errors"
	"fmt"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sys/procfd"
)

// ErrGone means that the executor closed its socket without a reply: it was killed, or it ran execve.
var ErrGone = errors.New("the executor is gone")

var errMalformedReply = errors.New("the executor's reply is malformed")

// StepError is the failure of a step. The executor has exited.
type StepError struct {
	Doing string
	kind  error
	Errno unix.Errno
}

func (e *StepError) Error() string { return e.Doing + ": " + e.Errno.Error() }
func (e *StepError) Unwrap() error { return e.Errno }

// Is matches the kind that the step was given by [Plan.DoingAs].
func (e *StepError) Is(target error) bool { return target == e.kind }

// Executor is the connection to an executor process. After [Executor.Close], the process finishes its plans and exits.
type Executor struct {
	socket int
	// sent has an entry for each plan that has not finished, oldest first.
	sent []expectedReplies
	keptSlots
}

// maxUnanswered bounds the unfinished plans, because the executor blocks once too many of its replies are unread.
const maxUnanswered = 32

// expectedReplies is the part of a plan that is needed to understand the replies to it.
type expectedReplies struct {
	labels []labelledSteps
	// handlers receive what the plan fetches, in order.
	handlers   []func(data []byte, fd int) error
	supervises bool
}

func newExecutor(socket int) *Executor {
	return &Executor{socket: socket, keptSlots: keptSlots{id: newOwner(), nextKept: firstKeptSlot}}
}

func (s *expectedReplies) failure(step int, errno unix.Errno) error {
	failure := &StepError{Errno: errno}
	for _, label := range s.labels {
		if label.firstStep <= step {
			failure.Doing, failure.kind = label.doing, label.kind
		}
	}
	return failure
}

// Spawn starts an executor, as a child of this process in a process group of its own. It gets files
// as its descriptors 0, 1, 2 and so on, and inherits no others.
func Spawn(files []int) (*Executor, int, error) {
	executor, theirs, err := newPair()
	if err != nil {
		return nil, 0, err
	}
	defer unix.Close(theirs)
	control := len(files)
	sealed, err := sealedImage(control)
	if err != nil {
		executor.Close()
		return nil, 0, err
	}
	defer sealed.Close()

	var table []uintptr
	for _, fd := range files {
		table = append(table, uintptr(fd))
	}
	pid, err := syscall.ForkExec(procfd.Path(control+1), []string{"lockrun-init"}, &syscall.ProcAttr{
		Files: append(table, uintptr(theirs), sealed.Fd()),
		Sys:   &syscall.SysProcAttr{Setpgid: true},
	})
	if err != nil {
		executor.Close()
		return nil, 0, fmt.Errorf("start the executor: %w", err)
	}

	plan := executor.Plan()
	plan.Doing("close inherited descriptors")
	plan.Call(unix.SYS_CLOSE_RANGE, control+1, ^uint32(0), 0)
	plan.Call(unix.SYS_FCNTL, Control, unix.F_SETFD, unix.FD_CLOEXEC)
	plan.Call(unix.SYS_PRCTL, unix.PR_SET_NAME, "lockrun-init")
	if err := plan.Send(); err != nil {
		executor.Close()
		Reap(pid, nil)
		return nil, 0, err
	}
	return executor, pid, nil
}

// Reap waits for a child to end.
func Reap(pid int, usage *unix.Rusage) (status unix.WaitStatus) {
	for {
		if _, err := unix.Wait4(pid, &status, 0, usage); !errors.Is(err, unix.EINTR) {
			return status
		}
	}
}

// HandOver returns the socket of an idle executor, for another process to [Attach] to.
func (e *Executor) HandOver() (int, error) {
	plan := e.Plan() // Attach waits for the reply to this empty plan
	if len(e.sent) > 0 {
		plan.reject(errRepliesPending)
	}
	if err := plan.Send(); err != nil {
		return -1, err
	}
	socket := e.socket
	e.socket = -1
	return socket, nil
}

// Attach takes over an executor whose control socket is the peer of socket. It waits for the executor's current plan to end.
func Attach(socket int) (*Executor, error) {
	executor := newExecutor(socket)
	executor.sent = []expectedReplies{{}}
	if err := executor.Wait(); err != nil {
		executor.Close()
		return nil, err
	}
	return executor, nil
}

func newPair() (ours *Executor, theirs int, err error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, -1, fmt.Errorf("make the executor's socket: %w", err)
	}
	return newExecutor(pair[0]), pair[1], nil
}

// Plan returns an empty plan for this executor.
func (e *Executor) Plan() *Plan { return &Plan{executor: e, id: newOwner()} }

// Fork plans a second executor. clone adds the clone(2) steps, and passes each of them to forks.
// The child skips the rest of this plan. Plans can be sent to it at once, and wait until it exists.
func (p *Plan) Fork(clone func(forks func(Step) Step)) (*Executor, error) {
	if p.openBranches > 0 {
		p.reject(errForkInBranch)
	}
	child, theirs, err := newPair()
	if err != nil {
		return nil, err
	}
	socket := p.Give(theirs)
	clone(func(step Step) Step {
		step.wire().child_socket = step.plan.checkedSlot(socket)
		return step
	})
	p.Close(socket)
	child.nextKept, child.inherited = p.executor.nextKept, new(p.executor.keptSlots)
	return child, nil
}

// Send starts the steps added so far, without waiting, and empties the plan for further steps.
func (p *Plan) Send() error {
	e := p.executor
	if p.openBranches > 0 {
		p.reject(errSendInBranch)
		return p.err
	}
	if len(e.sent) > 0 && e.sent[len(e.sent)-1].supervises {
		p.reject(errSupervising)
	}
	plan := *p
	// The buffers are reused, because a page fault on new memory costs more than most steps.
	*p = Plan{executor: e, id: newOwner(), label: p.label, data: p.data[:0], steps: p.steps[:0]}
	defer plan.Discard()
	parts, err := plan.encode()
	if err != nil {
		return err
	}
	var rights []byte
	if len(plan.files) > 0 {
		rights = unix.UnixRights(plan.files...)
	}
	e.sent = append(e.sent, plan.expectedReplies)
	for len(parts) > 0 {
		count, err := unix.SendmsgBuffers(e.socket, parts, rights, nil, unix.MSG_NOSIGNAL)
		switch {
		case errors.Is(err, unix.EINTR):
			continue
		case errors.Is(err, unix.EPIPE), errors.Is(err, unix.ECONNRESET):
			return e.Wait() // an earlier plan failed, and its reply says why
		case err != nil:
			return fmt.Errorf("send a plan to the executor: %w", err)
		}
		for rights = nil; len(parts) > 0 && count >= len(parts[0]); parts = parts[1:] {
			count -= len(parts[0])
		}
		if len(parts) > 0 {
			parts[0] = parts[0][count:]
		}
	}
	if len(e.sent) > maxUnanswered {
		return e.Wait()
	}
	return nil
}

// Wait waits for every plan sent so far.
func (e *Executor) Wait() error {
	for len(e.sent) > 0 {
		if _, err := e.next(); err != nil {
			return err
		}
	}
	return nil
}

// Run sends the plan and waits for it.
func (p *Plan) Run() error {
	if err := p.Send(); err != nil {
		return err
	}
	return p.executor.Wait()
}

// Event is a report from [Plan.Supervise]: the timer fired, or the command stopped or ended.
type Event struct {
	Deadline bool
	Status   unix.WaitStatus
}

// NextEvent waits for a supervising executor's next report.
func (e *Executor) NextEvent() (Event, error) {
	for {
		reply, err := e.next()
		if err != nil {
			return Event{}, err
		}
		if reply.kind == replyStatus || reply.kind == replyDeadline {
			return Event{Deadline: reply.kind == replyDeadline, Status: unix.WaitStatus(reply.value)}, nil
		}
	}
}

// Signal asks a supervising executor to call kill(2). Unlike the other methods, any goroutine may call it.
func (e *Executor) Signal(pid int, signal unix.Signal) {
	request := wireSignal{pid: i32(pid), signal: i32(signal)}
	// An executor that is gone has nothing left to signal, and one that is stopped must not block the caller.
	_ = unix.Send(e.socket, bytesOf(&request), unix.MSG_NOSIGNAL|unix.MSG_DONTWAIT)
}

// StopSupervising makes a supervising executor continue with its plan. Any goroutine may call it.
func (e *Executor) StopSupervising() { _ = unix.Shutdown(e.socket, unix.SHUT_WR) }

// Disconnect is like [Executor.StopSupervising], but also ends a wait for replies.
func (e *Executor) Disconnect() { _ = unix.Shutdown(e.socket, unix.SHUT_RDWR) }

// Close closes the socket. It may be called more than once.
func (e *Executor) Close() {
	if e.socket >= 0 {
		unix.Close(e.socket)
		e.socket = -1
	}
}

// next reads and handles one reply.
func (e *Executor) next() (wireReply, error) {
	var reply wireReply
	fd, err := e.read(bytesOf(&reply))
	if err != nil {
		return reply, err
	}
	if len(e.sent) == 0 {
		return reply, errors.New("the executor replied to no plan")
	}
	plan := &e.sent[0]
	switch {
	case reply.kind == replyDone:
		e.sent = e.sent[1:]
	case reply.kind == replyFailed:
		return reply, plan.failure(int(reply.step), unix.Errno(reply.value))
	case reply.kind == replyData && len(plan.handlers) > 0 && reply.value <= batchMax:
		data := make([]byte, reply.value)
		if _, err := e.read(data); err != nil {
			return reply, err
		}
		handler := plan.handlers[0]
		plan.handlers = plan.handlers[1:]
		return reply, handler(data, fd)
	case reply.kind != replyStatus && reply.kind != replyDeadline:
		return reply, errMalformedReply
	}
	return reply, nil
}

// read fills buffer, and returns the descriptor that came with it, or -1.
func (e *Executor) read(buffer []byte) (int, error) {
	received := -1
	var rights [unix.SizeofCmsghdr + 8]byte
	for len(buffer) > 0 {
		count, rightsSize, _, _, err := unix.Recvmsg(e.socket, buffer, rights[:], unix.MSG_CMSG_CLOEXEC)
		switch {
		case errors.Is(err, unix.EINTR):
			continue
		case errors.Is(err, unix.ECONNRESET), err == nil && count == 0:
			return -1, ErrGone
		case err != nil:
			return -1, fmt.Errorf("read the executor's reply: %w", err)
		}
		if rightsSize >= unix.CmsgLen(4) {
			received = int(*(*int32)(unsafe.Pointer(&rights[unix.CmsgLen(0)])))
		}
		buffer = buffer[count:]
	}
	return received, nil
}
