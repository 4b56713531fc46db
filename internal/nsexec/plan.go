package nsexec

import (
	"fmt"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Plan is a list of steps for one [Executor], with the data and descriptors that they use.
// Its methods return no errors: the plan remembers the first one, and [Plan.Send] returns it.
type Plan struct {
	executor *Executor
	id       owner
	data     []byte
	steps    []wireStep
	// label describes the steps that are added next.
	label label
	// files are sent with the plan. owned are those of them that are closed afterwards.
	files, owned []int
	// openBranches counts the calls of [Step.Branch] that have not returned.
	openBranches int
	err          error
	expectedReplies
}

// label describes steps, for the error if one of them fails.
type label struct {
	doing string
	kind  error
}

// labelledSteps are the steps from firstStep up to the next label.
type labelledSteps struct {
	firstStep int
	label
}

// Doing describes the steps that follow, for the error if one of them fails.
func (p *Plan) Doing(words ...string) { p.DoingAs(nil, words...) }

// DoingAs is like [Plan.Doing], and also makes the error of those steps match kind in errors.Is.
func (p *Plan) DoingAs(kind error, words ...string) { p.label = label{strings.Join(words, " "), kind} }

// Fail makes [Plan.Send] return err and send nothing, unless the plan has already failed.
func (p *Plan) Fail(err error) {
	if p.err != nil {
		return
	}
	if p.err = err; p.label.doing != "" {
		p.err = fmt.Errorf("%s: %w", p.label.doing, err)
	}
}

// Call adds a system call. An argument is an integer, a string, an [Address] or a [Slot].
//
// Integers travel as 32 bits and are sign-extended, so an int, uint64 or uintptr must fit in an int32. A uint32
// may have any value, and is only for parameters of which the kernel reads 32 bits, such as a user id.
func (p *Plan) Call(number int, args ...any) Step {
	step := wireStep{op: i32(number)}
	if len(args) > len(step.args) {
		p.reject(errArgumentCount)
		args = nil
	}
	for i, arg := range args {
		switch value := arg.(type) {
		case int:
			step.args[i] = p.checkedInteger(int64(value))
		case uint32:
			step.args[i] = i32(value)
		case uint64:
			step.args[i] = p.checkedInteger(int64(value))
		case uintptr:
			step.args[i] = p.checkedInteger(int64(value))
		case string:
			step.args[i] = i32(p.String(value))
		case Address:
			step.args[i] = i32(p.checkedAddress(value, 0))
		case Slot:
			step.args[i] = i32(p.checkedSlot(value))
			step.slot_args |= 1 << i
		default:
			p.reject(errArgumentType)
		}
	}
	if len(p.labels) == 0 || p.labels[len(p.labels)-1].label != p.label {
		p.labels = append(p.labels, labelledSteps{len(p.steps), p.label})
	}
	p.steps = append(withRoom(p.steps, 1), step)
	return Step{p, p.id, len(p.steps) - 1}
}

// Steps returns how many steps are waiting to be sent.
func (p *Plan) Steps() int { return len(p.steps) }

// Close adds steps that close descriptors.
func (p *Plan) Close(fds ...Slot) {
	for _, fd := range fds {
		p.Call(unix.SYS_CLOSE, fd)
	}
}

// Open adds a step that opens a path, close-on-exec.
func (p *Plan) Open(path string, flags int) Step {
	return p.Call(unix.SYS_OPENAT, unix.AT_FDCWD, path, flags|unix.O_CLOEXEC)
}

// Openat2 adds a step that opens a path relative to dir, close-on-exec, with RESOLVE_* flags.
func (p *Plan) Openat2(dir any, path string, flags, resolve uint64) Step {
	how := unix.OpenHow{Flags: flags | unix.O_CLOEXEC, Resolve: resolve}
	return p.Call(unix.SYS_OPENAT2, dir, path, Value(p, how), unix.SizeofOpenHow)
}

// OpenWithoutLinks adds a step that opens a path as O_PATH, and fails with ELOOP if it contains a symbolic link.
func (p *Plan) OpenWithoutLinks(path string) Step {
	return p.Openat2(unix.AT_FDCWD, path, unix.O_PATH, unix.RESOLVE_NO_SYMLINKS)
}

// OpenIn adds a step that resolves path as if root were "/", and opens it as O_PATH.
// Anything that it creates is inside root too.
func (p *Plan) OpenIn(root Slot, path string, create Create, flags int) Step {
	return p.Call(opOpenIn, root, path, int(create), flags)
}

// Write adds a step that writes text in one call.
func (p *Plan) Write(fd Slot, text string) Step {
	return p.Call(unix.SYS_WRITE, fd, p.Bytes([]byte(text)), len(text))
}

// SetSignalMask adds a step that calls sigprocmask(2). Bit 0 of mask is signal 1.
func (p *Plan) SetSignalMask(how int, mask uint64) {
	p.Call(unix.SYS_RT_SIGPROCMASK, how, Value(p, mask), 0, unsafe.Sizeof(mask))
}

// BlockSignals adds a step after which only SIGKILL and SIGSTOP reach the executor.
func (p *Plan) BlockSignals() { p.SetSignalMask(unix.SIG_BLOCK, ^uint64(0)) }

// Check adds a step that fails with errno unless value&mask equals want.
func (p *Plan) Check(value Slot, mask, want int, errno unix.Errno) Step {
	return p.check(value, mask, p.checkedBits(want), errno)
}

// CheckEqual adds a step that fails with errno unless two slots hold the same value.
func (p *Plan) CheckEqual(value, want Slot, errno unix.Errno) { p.check(value, -1, want, errno) }

func (p *Plan) check(value Slot, mask int, want any, errno unix.Errno) Step {
	if errno == 0 { // the step would succeed either way
		p.reject(errErrnoRange)
	}
	return p.Call(opCheck, value, p.checkedBits(mask), want, int(errno))
}

// Copy adds a step that stores a number, or the value of a slot, in a slot.
func (p *Plan) Copy(value any, to Slot) { p.Call(opCheck, value, 0, 0).Into(to) }

// If runs the steps that then adds if value&mask equals want, and otherwise those that orElse adds. Either may be nil.
func (p *Plan) If(value Slot, mask, want int, then, orElse func()) {
	p.Check(value, mask, want, unix.EDOM).Branch(then, orElse, unix.EDOM)
}

// Supervise adds a step in which the executor reaps children and serves [Executor.Signal] until the
// command ends, the timer fires, or the socket is closed. children is a signalfd for SIGCHLD.
func (p *Plan) Supervise(command, children, timer Slot) {
	p.Call(opSupervise, command, children, timer)
	p.supervises = true
}

// KillDescendants adds a step in which a subreaper kills and reaps every descendant. children is its open
// /proc/thread-self/children.
func (p *Plan) KillDescendants(children Slot) { p.Call(opKillAll, children) }

// Lend gives the executor a copy of a descriptor, and returns a temporary slot that holds the copy.
// The descriptor must stay open until the plan is sent.
func (p *Plan) Lend(fd int) Slot {
	if len(p.files) == MaxFiles {
		p.reject(errTooManyFiles)
		return 0
	}
	p.files = append(p.files, fd)
	return Slot(p.id.at(firstFileSlot + slotSize*(len(p.files)-1)))
}

// Give is like [Plan.Lend], but the plan closes the caller's descriptor once it is sent or discarded.
func (p *Plan) Give(fd int) Slot {
	p.owned = append(p.owned, fd)
	return p.Lend(fd)
}

// Discard closes the descriptors that were given to the plan.
func (p *Plan) Discard() {
	for _, fd := range p.owned {
		unix.Close(fd)
	}
	p.owned = nil
}

// encode returns the parts of the plan as the executor reads it.
func (p *Plan) encode() ([][]byte, error) {
	if p.err != nil {
		return nil, p.err
	}
	steps := unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(p.steps))), len(p.steps)*int(unsafe.Sizeof(wireStep{})))
	size := len(p.data) + len(steps)
	if size > batchMax {
		return nil, fmt.Errorf("the configuration needs a plan of %d bytes; the limit is %d", size, batchMax)
	}
	header := wireBatch{size: u32(size), steps: u32(len(p.steps)), files: u32(len(p.files))}
	return [][]byte{bytesOf(&header), p.data, steps}, nil
}
