package nsexec

import (
	"encoding/binary"
	"errors"
)

// fetch adds a step that sends data and a descriptor back. Replies are matched to handlers by their order
// alone, so the step must run exactly once.
func (p *Plan) fetch(from any, size int, fd any, handler func(data []byte, fd int) error) {
	if p.openBranches > 0 {
		p.reject(errReplyInBranch)
	}
	p.Call(opSend, from, size, fd)
	p.handlers = append(p.handlers, handler)
}

// Fetch adds a step that passes size bytes of the executor's memory to receive.
func (p *Plan) Fetch(from Address, size int, receive func(data []byte)) {
	p.checkedAddress(from, size)
	p.fetch(from, size, -1, func(data []byte, _ int) error {
		if len(data) != size {
			return errMalformedReply
		}
		receive(data)
		return nil
	})
}

// FetchValue adds a step that stores a slot's value in *to.
func (p *Plan) FetchValue(from Slot, to *int) {
	p.Fetch(Address(from), slotSize, func(data []byte) { *to = int(int32(binary.NativeEndian.Uint32(data))) })
}

// FetchFile adds a step that passes a copy of a descriptor to receive, which then owns the copy.
func (p *Plan) FetchFile(fd Slot, receive func(fd int) error) {
	p.fetch(0, 0, fd, func(_ []byte, received int) error { return deliver(received, receive) })
}

// FetchFileIfAny is like [Plan.FetchFile], but does not call receive if the slot is negative, as after a tolerated failure.
func (p *Plan) FetchFileIfAny(fd Slot, receive func(fd int) error) {
	var number int
	p.FetchValue(fd, &number)
	p.fetch(0, 0, fd, func(_ []byte, received int) error {
		if number < 0 {
			return nil
		}
		return deliver(received, receive)
	})
}

// TakeFile passes the descriptor that a step opens to receive, and closes the executor's copy.
func (p *Plan) TakeFile(open Step, receive func(fd int) error) {
	fd := open.Result()
	p.FetchFile(fd, receive)
	p.Close(fd)
}

func deliver(fd int, receive func(fd int) error) error {
	if fd < 0 {
		return errors.New("the executor's descriptor did not arrive: too many open files")
	}
	return receive(fd)
}
