package nsexec

import (
	"encoding/binary"
	"fmt"
	"strings"
	"unsafe"
)

// Bytes copies data into the plan. It lasts while the plan runs, and steps may write to it.
func (p *Plan) Bytes(data []byte) Address {
	address := Address(batchBase + len(p.data))
	p.data = append(withRoom(p.data, len(data)), data...)
	p.pad(0)
	return address
}

// pad adds at least count zeros, and aligns what comes next.
func (p *Plan) pad(count int) { p.data = append(p.data, make([]byte, count+(-len(p.data)-count)&7)...) }

// String copies a C string into the plan.
func (p *Plan) String(text string) Address {
	if strings.IndexByte(text, 0) >= 0 {
		p.Fail(fmt.Errorf("%q contains a null byte", text))
	}
	address := Address(batchBase + len(p.data))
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

// Pointer returns an address as the executor sees it, for a field of a kernel structure.
func (p *Plan) Pointer(address Address) uint64 { return uint64(address) }

// Cell returns a cell for use until the plan is sent.
func (p *Plan) Cell() Slot { return Slot(p.Bytes(make([]byte, 4))) }

// Value copies a kernel structure, which holds no Go pointer, into the plan.
func Value[T any](p *Plan, value T) Address { return p.Bytes(bytesOf(&value)) }

// withRoom takes a buffer past its first 2 KiB in one step. Each doubling would touch fresh pages,
// while Go leaves the unused ones of a large block alone.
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
