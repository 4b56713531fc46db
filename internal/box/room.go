package box

// measureRoom answers a file verb whose data does not fit in the estimate that it was lent.
func (k *keeper) measureRoom() (fields, error) {
	lasting, entered, err := k.enter()
	if err != nil {
		return nil, err
	}
	entered()
	room, findsUnnamed := lasting.MeasureRoom()
	return fields{}.withNumber("room", room).withFlag("finds-unnamed", findsUnnamed), nil
}

// measureRoomBeside returns exactly how many more bytes the box's private space can take, or 0 if its keeper
// cannot tell. unnamed is the size of the file that the caller is writing, which has no name yet.
func (b *Box) measureRoomBeside(unnamed int64) int64 {
	reply, _ := b.ask("room", nil)
	if reply.has("finds-unnamed") {
		unnamed = 0
	}
	return max(reply.number("room")-unnamed, 0)
}
