package nsexec

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Address is a place in the executor's memory. As an argument it is a pointer.
type Address uint32

// Slot is a 32-bit cell in the executor's memory. As an argument it is the value that the cell
// holds when the step runs, usually a descriptor from an earlier step.
type Slot uint32

// Control holds the socket from which the executor takes its plans.
const Control Slot = arenaBase

// At returns the cell at an offset into the data at a.
func (a Address) At(offset uintptr) Slot { return Slot(a) + Slot(offset) }

// Plan is a batch of steps for one [Executor]. Building it never fails: the first mistake is kept
// and returned by [Plan.Send].
type Plan struct {
	executor *Executor
	data     []byte
	steps    []wireStep
	// labels name runs of steps; label is for those to come.
	labels []labelledSteps
	label  label
	files  []int
	owned  []int
	// handlers take, in order, what the plan's send steps hand back.
	handlers []func(data []byte, fd int) error
	err      error
}

// label describes steps, for the error if one fails.
type label struct {
	doing string
	kind  error
}

// labelledSteps are the steps from firstStep up to the next label.
type labelledSteps struct {
	firstStep int
	label
}

// Step is a step of a plan, to be adjusted before the plan is sent.
type Step struct {
	plan  *Plan
	index int
}

// Doing names the steps that follow, for the error if one fails.
func (p *Plan) Doing(words ...string) { p.DoingAs(nil, words...) }

// DoingAs is [Plan.Doing] for steps whose failure a caller must recognise: errors.Is matches their error with kind.
func (p *Plan) DoingAs(kind error, words ...string) { p.label = label{strings.Join(words, " "), kind} }

// Fail makes the plan unfit to send.
func (p *Plan) Fail(err error) {
	if p.err == nil {
		p.err = fmt.Errorf("%s: %w", p.label.doing, err)
	}
}

// Call adds a system call. An argument is an integer, a string, an [Address] or a [Slot].
func (p *Plan) Call(number int, args ...any) Step {
	step := wireStep{op: i32(number)}
	for i, arg := range args {
		switch value := arg.(type) {
		case int:
			step.args[i] = p.narrow(int64(value))
		case uint32:
			step.args[i] = i32(value) // the kernel reads only these bits of an id or a flag
		case uint64:
			step.args[i] = p.narrow(int64(value))
		case uintptr:
			step.args[i] = p.narrow(int64(value))
		case string:
			step.args[i] = i32(p.String(value))
		case Address:
			step.args[i] = i32(value)
		case Slot:
			step.args[i] = i32(value)
			step.slot_args |= 1 << i
		default:
			p.Fail(fmt.Errorf("argument %d has an unsupported type", i))
		}
	}
	if len(p.labels) == 0 || p.labels[len(p.labels)-1].label != p.label {
		p.labels = append(p.labels, labelledSteps{len(p.steps), p.label})
	}
	p.steps = append(withRoom(p.steps, 1), step)
	return Step{p, len(p.steps) - 1}
}

func (p *Plan) narrow(value int64) i32 {
	if value < math.MinInt32 || value > math.MaxUint32 {
		p.Fail(fmt.Errorf("%d is out of range", value))
	}
	return i32(value)
}

// Steps returns how many steps are waiting to be sent.
func (p *Plan) Steps() int { return len(p.steps) }

// Close adds a step that closes each descriptor.
func (p *Plan) Close(fds ...Slot) {
	for _, fd := range fds {
		p.Call(unix.SYS_CLOSE, fd)
	}
}

// Open adds a step that opens a path in the executor's view, close-on-exec.
func (p *Plan) Open(path string, flags int) Step {
	return p.Call(unix.SYS_OPENAT, unix.AT_FDCWD, path, flags|unix.O_CLOEXEC)
}

// OpenWithoutLinks adds a step that opens a path as O_PATH, and fails with ELOOP at any link in it.
func (p *Plan) OpenWithoutLinks(path string) Step {
	how := unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS}
	return p.Call(unix.SYS_OPENAT2, unix.AT_FDCWD, path, Value(p, how), unsafe.Sizeof(how))
}

// Write adds a step that writes text in one call.
func (p *Plan) Write(fd Slot, text string) Step {
	return p.Call(unix.SYS_WRITE, fd, p.Bytes([]byte(text)), len(text))
}

// Check adds a step that fails with errno unless value&mask is want.
func (p *Plan) Check(value Slot, mask, want int, errno unix.Errno) Step {
	return p.Call(opCheck, value, mask, want, int(errno))
}

// CheckEqual adds a step that fails with errno unless two cells hold the same.
func (p *Plan) CheckEqual(value, want Slot, errno unix.Errno) {
	p.Call(opCheck, value, -1, want, int(errno))
}

// Copy adds a step that stores a number, or the value of a cell, in a cell.
func (p *Plan) Copy(value any, to Slot) { p.Call(opCheck, value, 0, 0).Into(to) }

// Keep copies a cell to one that later plans, and forked executors, can use too.
func (p *Plan) Keep(cell Slot) Slot { return p.Call(opCheck, cell, 0, 0).Keep() }

// If runs the steps that then adds when value&mask is want, and otherwise those of orElse, which may be nil.
func (p *Plan) If(value Slot, mask, want int, then, orElse func()) {
	p.Check(value, mask, want, unix.EDOM).Branch(then, orElse, unix.EDOM)
}

// OpenIn adds a step that resolves path as if root were "/", and yields an O_PATH descriptor.
// Whatever it creates, it creates relative to a descriptor so resolved.
func (p *Plan) OpenIn(root Slot, path string, create Create, flags int) Step {
	return p.Call(opOpenIn, root, path, int(create), flags)
}

// Fetch adds a step that hands size bytes to receive. No branch may skip it.
func (p *Plan) Fetch(from Address, size int, receive func(data []byte)) {
	p.Call(opSend, from, size, -1)
	p.handlers = append(p.handlers, func(data []byte, _ int) error {
		if len(data) != size {
			return errors.New("the executor's reply is malformed")
		}
		receive(data)
		return nil
	})
}

// FetchValue adds a step that stores a cell's value in *to. No branch may skip it.
func (p *Plan) FetchValue(from Slot, to *int) {
	p.Fetch(Address(from), 4, func(data []byte) { *to = int(int32(binary.NativeEndian.Uint32(data))) })
}

// FetchFile adds a step that hands a descriptor to receive, which then owns it. No branch may skip it.
func (p *Plan) FetchFile(fd Slot, receive func(fd int) error) {
	p.Call(opSend, 0, 0, fd)
	p.handlers = append(p.handlers, func(_ []byte, fd int) error {
		if fd < 0 {
			return errors.New("the executor's descriptor did not arrive: too many open files")
		}
		return receive(fd)
	})
}

// TakeFile moves the descriptor that a step opens to Go: receive then owns it, and the executor closes its own.
func (p *Plan) TakeFile(open Step, receive func(fd int) error) {
	fd := open.Result()
	p.FetchFile(fd, receive)
	p.Close(fd)
}

// FetchFileIfAny is [Plan.FetchFile] for the result of a step whose failure is tolerated.
func (p *Plan) FetchFileIfAny(fd Slot, receive func(fd int) error) {
	var number int
	p.FetchValue(fd, &number)
	p.FetchFile(fd, receive)
	required := p.handlers[len(p.handlers)-1]
	p.handlers[len(p.handlers)-1] = func(data []byte, fd int) error {
		if number < 0 {
			return nil
		}
		return required(data, fd)
	}
}

// Supervise adds a step in which the executor reaps children and serves [Executor.Signal] until the
// command ends, the timer fires, or Go is gone. children is a signalfd for SIGCHLD.
func (p *Plan) Supervise(command, children, timer Slot) {
	p.Call(opSupervise, command, children, timer)
}

// Sweep adds a step in which a subreaper kills and reaps every descendant. children is its open
// /proc/thread-self/children.
func (p *Plan) Sweep(children Slot) { p.Call(opSweep, children) }

// Lend gives the executor a copy of a descriptor, which must stay open until the plan is sent.
// The cell is for use until the plan is sent.
func (p *Plan) Lend(fd int) Slot {
	if len(p.files) == MaxFiles {
		p.Fail(errors.New("too many descriptors in one plan"))
		return firstFileSlot
	}
	p.files = append(p.files, fd)
	return firstFileSlot + Slot(4*(len(p.files)-1))
}

// Give is [Plan.Lend], but the plan closes Go's descriptor once it is sent or discarded.
func (p *Plan) Give(fd int) Slot {
	p.owned = append(p.owned, fd)
	return p.Lend(fd)
}

// Files returns how many descriptors the plan carries.
func (p *Plan) Files() int { return len(p.files) }

// Discard closes the descriptors that were given to the plan.
func (p *Plan) Discard() {
	for _, fd := range p.owned {
		unix.Close(fd)
	}
	p.owned = nil
}

// Into stores the step's result, or -errno for a tolerated failure, in a cell.
func (s Step) Into(cell Slot) Step {
	s.plan.steps[s.index].result = u32(cell)
	return s
}

// Result returns a cell with the step's result, for use until the plan is sent.
func (s Step) Result() Slot {
	cell := s.plan.Cell()
	s.Into(cell)
	return cell
}

// Keep returns a cell with the step's result that later plans, and forked executors, can use too.
func (s Step) Keep() Slot {
	cell := s.plan.executor.newSlot()
	if cell >= batchBase {
		s.plan.Fail(errors.New("there are too many mounts"))
	}
	s.Into(cell)
	return cell
}

// Tolerate lets the plan go on when the step fails with one of these errors.
func (s Step) Tolerate(errnos ...unix.Errno) Step {
	for _, errno := range errnos {
		s.plan.steps[s.index].tolerated[errno/64] |= 1 << (errno % 64)
	}
	return s
}

// Branch runs the steps that succeeded adds when this step, the plan's last, succeeds, and those
// that failed adds when it fails with one of errnos. Either function may be nil.
func (s Step) Branch(succeeded, failed func(), errnos ...unix.Errno) {
	p := s.plan
	s.Tolerate(errnos...)
	label := p.label
	jump := s
	if succeeded != nil {
		succeeded()
		if failed != nil {
			jump = p.Call(opCheck)
		}
		p.steps[s.index].skip_if_tolerated = u32(len(p.steps) - 1 - s.index)
	}
	if failed != nil {
		p.label = label
		failed()
		p.steps[jump.index].skip_if_ok = u32(len(p.steps) - 1 - jump.index)
	}
	p.label = label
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
