package box

import "math"

// measureRoom answers a file verb whose data does not fit in the estimate that it was lent.
func (k *keeper) measureRoom() (fields, error) {
	lasting, entered, err := k.enter()
	if err != nil {
		return nil, err
	}
	entered()
	return fields{}.withNumber("room", lasting.Room(math.MaxInt64)), nil
}

// measureRoom returns exactly how many more bytes the box's private space can take, or 0 if its keeper cannot tell.
func (b *Box) measureRoom() int64 {
	reply, _ := b.ask("room", nil)
	return reply.number("room")
}
