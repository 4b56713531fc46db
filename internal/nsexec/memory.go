package nsexec

import (
	"encoding/binary"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"unsafe"
)

// Address is a place in the executor's memory. As an argument, it is passed as a pointer.
//
// The low half is the address itself. The high half names the memory's owner (see rules.go).
type Address uint64

// Slot is the address of a 32-bit variable in the executor's memory. As an argument, it is replaced by the value
// that it holds when the step runs, which is usually a descriptor from an earlier step.
//
// A slot is temporary unless it comes from a Keep method. Like all of a plan's data, a temporary slot is valid only
// until the plan is sent, because the next plan overwrites it. A kept slot stays valid for the executor's life, and
// in executors that it forks later.
type Slot uint64

const slotSize = 4

// Control holds the socket from which the executor reads its plans. It is valid in every executor.
const Control Slot = arenaBase

// At returns the slot at an offset into the data at a.
func (a Address) At(offset uintptr) Slot { return Slot(a) + Slot(offset) }

// Bytes copies data into the plan. Steps may write to the copy.
func (p *Plan) Bytes(data []byte) Address {
	address := p.id.at(batchBase + len(p.data))
	p.data = append(withRoom(p.data, len(data)), data...)
	p.pad(0)
	return address
}

// String copies a C string into the plan.
func (p *Plan) String(text string) Address {
	if strings.IndexByte(text, 0) >= 0 {
		p.Fail(fmt.Errorf("%q contains a null byte", text))
	}
	address := p.id.at(batchBase + len(p.data))
	p.data = append(withRoom(p.data, len(text)), text...)
	p.pad(1)
	return address
}

// Strings copies a null-terminated array of C strings into the plan.
func (p *Plan) Strings(texts []string) Address {
	var pointers []byte
	for _, text := range texts {
		pointers = binary.NativeEndian.AppendUint64(pointers, p.Pointer(p.String(text)))
	}
	return p.Bytes(binary.NativeEndian.AppendUint64(pointers, 0))
}

// Value copies a kernel structure into the plan. It must consist of numbers: use [Plan.Pointer] for a pointer field.
func Value[T any](p *Plan, value T) Address {
	if !isPlainData(reflect.TypeFor[T]()) {
		p.reject(errGoPointer)
	}
	return p.Bytes(bytesOf(&value))
}

// Pointer returns an address as the executor sees it, for a field of a kernel structure.
func (p *Plan) Pointer(address Address) uint64 { return uint64(p.checkedAddress(address, 0)) }

// NewSlot returns a temporary slot that holds 0.
func (p *Plan) NewSlot() Slot { return Slot(p.zeros(slotSize)) }

// Keep adds a step that copies a slot to a new kept slot, and returns that.
func (p *Plan) Keep(slot Slot) Slot { return p.Call(opCheck, slot, 0, 0).Keep() }

func (p *Plan) newKeptSlot() Slot {
	e := p.executor
	if e.nextKept >= batchBase {
		p.Fail(errors.New("there are too many mounts")) // nothing else keeps a number of slots that the user chooses
	}
	e.nextKept += slotSize
	return Slot(e.id.at(e.nextKept - slotSize))
}

// zeros reserves memory for a step to fill.
func (p *Plan) zeros(size uintptr) Address {
	address := p.id.at(batchBase + len(p.data))
	p.data = withRoom(p.data, int(size))
	p.pad(int(size))
	return address
}

// pad adds at least count zero bytes, up to a multiple of 8.
func (p *Plan) pad(count int) { p.data = append(p.data, make([]byte, count+(-len(p.data)-count)&7)...) }

// withRoom grows a buffer from 2 KiB to 40 KiB in one step. Each doubling would touch new pages,
// whereas Go does not touch the unused pages of a large block.
func withRoom[T any](buffer []T, more int) []T {
	const small, large = 2 << 10, 40 << 10
	size := int(unsafe.Sizeof(buffer[0]))
	needed := (len(buffer) + more) * size
	switch {
	case needed <= cap(buffer)*size, needed > large:
		return buffer
	case needed <= small:
		return append(make([]T, 0, small/size), buffer...)
	}
	return append(make([]T, 0, large/size), buffer...)
}
