package nsexec

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"sync/atomic"
)

// The rules that a plan must follow. The executor cannot tell when one is broken: it would use the wrong
// descriptor, or Go would take a reply for another. So each is checked as the plan is built, and a plan
// that breaks one is never sent.
var (
	errUnset          = errors.New("a slot or address was never set")
	errNotOwned       = errors.New("a slot or address is from a plan that was already sent, or from another executor; use Keep")
	errOutOfBounds    = errors.New("a slot or address is outside the plan's data")
	errMisaligned     = errors.New("a slot is not aligned to 4 bytes")
	errGoPointer      = errors.New("a kernel structure contains a Go pointer")
	errArgumentCount  = errors.New("a system call has more than 6 arguments")
	errArgumentType   = errors.New("an argument is not an integer, a string, an Address or a Slot")
	errArgumentRange  = errors.New("an argument does not fit in 32 bits")
	errErrnoRange     = errors.New("an errno is not between 1 and 127")
	errStepSent       = errors.New("a step was changed after its plan was sent")
	errSecondResult   = errors.New("a step was given a second slot for its result")
	errBranchNotLast  = errors.New("a branch does not directly follow its step")
	errDeadBranch     = errors.New("a branch handles a failure, but its step tolerates none")
	errReplyInBranch  = errors.New("a branch could skip a reply")
	errForkInBranch   = errors.New("a branch could skip a fork")
	errSendInBranch   = errors.New("the plan was sent from inside a branch")
	errTooManyFiles   = errors.New("the plan carries too many descriptors")
	errSupervising    = errors.New("the executor is supervising, and would read the plan as requests for signals")
	errRepliesPending = errors.New("the executor was handed over with replies unread")
)

// reject fails the plan for breaking a rule. That is a bug in lockrun.
func (p *Plan) reject(rule error) { p.Fail(fmt.Errorf("invalid plan: %w", rule)) }

// owner identifies who a piece of the executor's memory belongs to: an executor for a kept slot, and
// otherwise a plan. A plan gets a new identity each time that it is sent.
type owner uint32

var lastOwner atomic.Uint32

func newOwner() owner {
	for {
		if id := lastOwner.Add(1); id != 0 { // 0 is for Control
			return owner(id)
		}
	}
}

func (o owner) at(address int) Address { return Address(o)<<32 | Address(uint32(address)) }

// keptSlots are the slots that an executor has kept itself, and those that it inherited.
type keptSlots struct {
	id       owner
	nextKept int
	// inherited is the parent's keptSlots as they were at the fork.
	inherited *keptSlots
}

// checkedAddress returns an address as the executor sees it, if this plan may use size bytes there.
func (p *Plan) checkedAddress(address Address, size int) u32 {
	id, start := owner(address>>32), int(uint32(address))
	var limit int
	switch {
	case address == 0:
		p.reject(errUnset)
	case address == Address(Control):
		limit = start + slotSize
	case id == p.id:
		limit = batchBase + len(p.data)
	default:
		kept := &p.executor.keptSlots
		for kept != nil && (kept.id != id || kept.nextKept <= start) {
			kept = kept.inherited
		}
		if limit = start + slotSize; kept == nil {
			p.reject(errNotOwned)
		}
	}
	if size < 0 || start+size > limit {
		p.reject(errOutOfBounds)
	}
	return u32(start)
}

func (p *Plan) checkedSlot(slot Slot) u32 {
	if slot%slotSize != 0 {
		p.reject(errMisaligned)
	}
	return p.checkedAddress(Address(slot), slotSize)
}

// checkedInteger accepts a value that is unchanged when the executor sign-extends it to 64 bits.
func (p *Plan) checkedInteger(value int64) i32 {
	if value < math.MinInt32 || value > math.MaxInt32 {
		p.reject(fmt.Errorf("%w: %d", errArgumentRange, value))
	}
	return i32(value)
}

// checkedBits accepts a signed or unsigned 32-bit value, to compare with a slot.
func (p *Plan) checkedBits(value int) uint32 {
	if value < math.MinInt32 || value > math.MaxUint32 {
		p.reject(fmt.Errorf("%w: %d", errArgumentRange, value))
	}
	return uint32(value)
}

// isPlainData reports whether a type consists of numbers alone.
func isPlainData(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Array:
		return isPlainData(t.Elem())
	case reflect.Struct:
		for i := range t.NumField() {
			if !isPlainData(t.Field(i).Type) {
				return false
			}
		}
		return true
	}
	return t.Kind() <= reflect.Complex128
}
