package limits

import "math"

// The methods in this file need private space on the host's disk, which a box always has. CheckDisk does not.

// enforceDisk kills every command if a walk has found the sandbox further past --disk.
func (w *Watcher) enforceDisk() {
	w.enforcingDisk.Lock()
	defer w.enforcingDisk.Unlock()
	if w.disk.hasGrownPastLimit() {
		w.target.Exceeded(Disk)
	}
}

// checkEstimate walks the files some time after each activity, even if the sandbox has gone to sleep since.
// The estimate is too low if others freed space just as the sandbox wrote.
func (w *Watcher) checkEstimate() {
	for {
		select {
		case <-w.stopped:
			return
		case <-w.wasActive:
		}
		for wait := w.disk.untilRoutineWalk(); wait > 0; wait = w.disk.untilRoutineWalk() {
			if !w.sleep(wait) {
				return
			}
		}
		select {
		case <-w.wasActive: // this walk covers that too
		default:
		}
		w.disk.measureIf(func() bool { return true })
		w.enforceDisk()
	}
}

// noteActivity has checkEstimate walk the files once more.
func (w *Watcher) noteActivity() {
	select {
	case w.wasActive <- struct{}{}:
	default:
	}
}

// IsOverDisk reports whether the sandbox is past --disk. It enforces the limit first, so that a
// command that starts next is not killed for what came before it.
func (w *Watcher) IsOverDisk() bool { return w.RoomOnDisk(0) < 0 }

// RoomOnDisk returns how many more bytes the private space can take, after enforcing the limit as
// [Watcher.IsOverDisk] does. The figure is exact if it is less than needed, and may otherwise be too small.
func (w *Watcher) RoomOnDisk(needed int64) int64 {
	room := w.disk.roomFor(needed)
	w.enforceDisk()
	return room
}

// ExactRoomOnDisk walks the files, and kills nothing.
func (w *Watcher) ExactRoomOnDisk() int64 { return w.disk.roomFor(math.MaxInt64) }

// AdmitAllocation reports whether a file may grow by some bytes at once, and remembers a refusal.
func (w *Watcher) AdmitAllocation(bytes int64) bool { return w.disk.admits(bytes) }

// AddWrites counts what a command that has ended wrote, which /proc no longer shows.
func (w *Watcher) AddWrites(bytes int64) { w.disk.addWrites(bytes) }

// BeginUnnamedWrite notes that a file may be growing under no name, where a walk misses it, until end is called.
func (w *Watcher) BeginUnnamedWrite() (end func()) {
	w.disk.countUnnamedWriters(1)
	return func() { w.disk.countUnnamedWriters(-1) }
}

// CheckDisk reports whether a command that has just ended reached --disk, and whether the sandbox is
// now past it. A command can pass the limit and succeed between two samples.
func (w *Watcher) CheckDisk(mark Mark, failed bool) (reached, isOver bool) {
	// A box's tmpfs holds only its shared memory.
	isSingleRun := !w.limits.config.IsBox
	reached = isSingleRun && failed && w.target.Scratch().Full
	if w.disk == nil {
		return reached, false
	}
	if isSingleRun {
		w.disk.measureIf(func() bool { return failed || w.disk.isCheap() })
	}
	isOver = w.IsOverDisk()
	return reached || isOver || failed && w.disk.hasRefusedSince(mark.time), isOver
}
