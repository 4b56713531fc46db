package dirmove

import (
	"os"
	"strconv"
)

// Rename is one that a box's executor wants to make. lockrun may not read an executor's memory, so it cannot learn of that from a notification.
type Rename struct {
	// Dirs are descriptors of the source's directory and the target's, and Names are their names there.
	Dirs  [2]int
	Names [2]string
	// IsWanted is asked for each file, and ends the work once it returns false.
	IsWanted func() bool
}

// Prepare does for an executor's rename what a notification does for a command's. It reports no error, since the executor gets one from the kernel.
func (m *Mover) Prepare(r Rename, pid int, maxFileSize uint64) {
	status, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/status")
	if err != nil {
		return
	}
	who, err := parseStatus(string(status))
	if err != nil {
		return
	}
	who.maxFileSize = maxFileSize
	m.busy.Lock()
	defer m.busy.Unlock()
	who.runAs(func() {
		operands, err := openOperands(path{root: r.Dirs[0], start: -1, name: r.Names[0]}, path{root: r.Dirs[1], start: -1, name: r.Names[1]})
		if err != nil {
			return
		}
		defer operands.close()
		if r.IsWanted() && m.knows(operands[0].mount) && operands.couldSucceed(0) {
			_ = copyUpTree(who, r.IsWanted, operands[0])
		}
	})
}
