package files

import (
	"math"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/nsexec"
)

// A batch is sent once it has this much data, or this many steps.
const (
	batchBytes = 1 << 20
	batchSteps = 8192
)

// batch queues system calls. The first that fails makes the executor skip the rest, but not exit,
// so that it can still clean up.
type batch struct {
	plan *nsexec.Plan
	// status is the last call's result, and subject is the index in subjects of the file that it was for.
	status, subject nsexec.Slot
	subjects        []string
	bytes           int
	// linkError, if set, is what run returns in place of ELOOP.
	linkError error
}

func newBatch(executor *nsexec.Executor) batch {
	plan := executor.Plan()
	plan.Doing("reach the files")
	return batch{plan: plan, status: plan.Keep(plan.NewSlot()), subject: plan.Keep(plan.NewSlot()), subjects: []string{""}}
}

// ifSucceeded runs then if a cell holds a call's result, and orElse if it holds -errno.
func (b *batch) ifSucceeded(result nsexec.Slot, then, orElse func()) {
	b.plan.If(result, math.MinInt32, 0, then, orElse)
}

func (b *batch) unlessFailed(then func()) { b.ifSucceeded(b.status, then, nil) }

// setSubject names the file that errors from the next calls are about.
func (b *batch) setSubject(name string) {
	b.subjects = append(b.subjects, name)
	b.unlessFailed(func() { b.plan.Copy(len(b.subjects)-1, b.subject) })
}

// errorHere returns an error about the current subject.
func (b *batch) errorHere(err error) error { return errorAt(b.subjects[len(b.subjects)-1], err) }

// call queues a system call, which is skipped if an earlier one failed.
func (b *batch) call(number int, args ...any) {
	b.unlessFailed(func() { b.plan.Call(number, args...).TolerateAll().Into(b.status) })
}

// callIgnoringError queues a call whose failure does not matter.
func (b *batch) callIgnoringError(number int, args ...any) {
	b.plan.Call(number, args...).TolerateAll()
}

// try queues the calls of first, and if they fail with errno, those of instead.
func (b *batch) try(first func(), errno unix.Errno, instead func()) {
	b.unlessFailed(func() {
		first()
		b.plan.If(b.status, -1, -int(errno), func() {
			b.plan.Copy(0, b.status)
			instead()
		}, nil)
	})
}

const howSize = unsafe.Sizeof(unix.OpenHow{})

func (b *batch) how(flags int, resolve uint64) nsexec.Address {
	return nsexec.Value(b.plan, unix.OpenHow{Flags: uint64(flags | unix.O_CLOEXEC), Resolve: resolve | unix.RESOLVE_NO_MAGICLINKS})
}

// openDir replaces the descriptor in a slot with a directory's. On failure the slot stays as it is.
func (b *batch) openDir(into nsexec.Slot, at any, path string, flags int, resolve uint64) {
	b.call(unix.SYS_OPENAT2, at, path, b.how(flags|unix.O_DIRECTORY, resolve), howSize)
	b.unlessFailed(func() {
		b.callIgnoringError(unix.SYS_CLOSE, into)
		b.plan.Copy(b.status, into)
	})
}

// run makes the queued calls, and returns the first failure.
func (b *batch) run() error {
	var status, subject int
	b.plan.FetchValue(b.status, &status)
	b.plan.FetchValue(b.subject, &subject)
	b.plan.Copy(0, b.status)
	b.plan.Copy(0, b.subject)
	subjects := b.subjects
	b.subjects, b.bytes = []string{subjects[len(subjects)-1]}, 0
	if err := b.plan.Run(); err != nil {
		return b.errorHere(err)
	}
	switch errno := unix.Errno(-status); {
	case status >= 0:
		return nil
	case errno == unix.ELOOP && b.linkError != nil:
		return errorAt(subjects[subject], b.linkError)
	case errno == unix.EOVERFLOW: // an idmapped mount lacks the id
		return errorAt(subjects[subject], errOtherOwner)
	default:
		return errorAt(subjects[subject], errno)
	}
}

func (b *batch) runIfFull() error {
	if b.bytes < batchBytes && b.plan.Steps() < batchSteps {
		return nil
	}
	return b.run()
}
