package sandbox

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sys/proctree"
)

// suspendPasses bounds the chase of processes that fork, or continue each other, while they are being stopped.
const suspendPasses = 100

// Suspend stops the execution's processes, and returns how to continue those that were running. Its
// timeout runs on, as that of a single run does.
func (e *Execution) Suspend() (resume func()) {
	stopped := map[int]bool{}
	for pass, found := 0, true; found && pass < suspendPasses; pass++ {
		found = false
		for _, pid := range e.processes() {
			if !stopped[pid] && !proctree.IsStopped(pid) {
				stopped[pid], found = true, true
				_ = unix.Kill(pid, unix.SIGSTOP) // it may have just ended
			}
		}
	}
	return func() {
		// Children go first, or a shell would take its command for suspended.
		for _, pid := range slices.Backward(e.processes()) {
			if stopped[pid] {
				_ = unix.Kill(pid, unix.SIGCONT)
			}
		}
	}
}

// processes lists the execution's, parents first.
func (e *Execution) processes() []int {
	pids, others := proctree.Beneath(e.top()).Pids, map[int]bool{}
	for _, pid := range pids {
		if !others[pid] && slices.Contains(e.spared, pid) {
			for _, other := range append(proctree.Beneath(pid).Pids, pid) {
				others[other] = true
			}
		}
	}
	return slices.DeleteFunc(pids, func(pid int) bool { return others[pid] })
}
