package proctree

import (
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// patience bounds a chase of processes that fork as fast as they are signalled, or cannot be woken.
const patience = 5 * time.Second

func hasState(pid int, states string) bool {
	fields := statFields(pid)
	return fields == nil || strings.Contains(states, fields[stateField])
}

// isDead: a leader that has exited shows as a zombie while its other threads run.
func isDead(pid int) bool {
	fields := statFields(pid)
	return fields == nil || fields[stateField] == "Z" && fields[threadsField] == "1"
}

// IsStopped reports whether a signal has stopped a process, or it is gone.
func IsStopped(pid int) bool { return hasState(pid, "T") }

// Kill kills the trees whose tops roots returns, which is asked anew for each pass. It reports whether all died.
func Kill(roots func() []int) bool {
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		var living []int
		for _, root := range roots() {
			living = slices.Concat(living, []int{root}, Beneath(root).Pids)
		}
		if living = slices.DeleteFunc(living, isDead); len(living) == 0 {
			return true
		}
		// A death makes room for another fork, so none dies until all are stopped.
		for _, signal := range []unix.Signal{unix.SIGSTOP, unix.SIGKILL} {
			for _, pid := range living {
				_ = unix.Kill(pid, signal) // it may have just ended
			}
		}
	}
	return false
}

// Stop stops every process beneath root. It returns how to continue those that were running, and
// whether all stopped. A parent stops before its children and continues after them: a shell that saw
// its command stop would take it for suspended.
func Stop(root int) (resume func(), stopped bool) {
	signalled := map[int]bool{}
	resume = func() {
		for _, pid := range slices.Backward(Beneath(root).Pids) {
			if signalled[pid] {
				_ = unix.Kill(pid, unix.SIGCONT)
			}
		}
	}
	// One that waits in the kernel, as for its vfork child, stops before it runs again.
	isStill := func(pid int) bool { return hasState(pid, "Tt") || signalled[pid] && hasState(pid, "DZ") }
	for start, quiet := time.Now(), 0; time.Since(start) < patience; time.Sleep(time.Millisecond) {
		quiet++
		for _, pid := range Beneath(root).Pids {
			if isStill(pid) {
				continue
			}
			quiet = 0
			if parent, _ := parentOf(pid); parent == root || isStill(parent) || time.Since(start) > patience/5 {
				signalled[pid] = true
				_ = unix.Kill(pid, unix.SIGSTOP)
			}
		}
		if quiet == 2 {
			return resume, true
		}
	}
	return resume, false
}
