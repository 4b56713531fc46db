package proctree

import (
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// giveUpAfter bounds the time spent on processes that fork as fast as they are signalled, or cannot be woken.
const giveUpAfter = 5 * time.Second

func hasState(pid int, states string) bool {
	fields := statFields(pid)
	return fields == nil || strings.Contains(states, fields[stateField])
}

// isDead also counts threads, because a process whose main thread has exited shows as a zombie while the others run.
func isDead(pid int) bool {
	fields := statFields(pid)
	return fields == nil || fields[stateField] == "Z" && fields[threadsField] == "1"
}

// IsStopped reports whether a signal has stopped a process, or it is gone.
func IsStopped(pid int) bool { return hasState(pid, "T") }

// Kill kills the processes that roots returns and their descendants, and reports whether all of them died.
// It calls roots again for each pass.
func Kill(roots func() []int) bool {
	for deadline := time.Now().Add(giveUpAfter); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		var living []int
		for _, root := range roots() {
			living = slices.Concat(living, []int{root}, Beneath(root).Pids)
		}
		if living = slices.DeleteFunc(living, isDead); len(living) == 0 {
			return true
		}
		// All are stopped first, because under a process limit each death makes room for another fork.
		for _, signal := range []unix.Signal{unix.SIGSTOP, unix.SIGKILL} {
			for _, pid := range living {
				_ = unix.Kill(pid, signal) // it may have just ended
			}
		}
	}
	return false
}

// Stop stops every process beneath root. It returns a function that continues those that were running, and
// whether all of them stopped. A parent stops before its children and continues after them, because a shell that
// saw its command stop would treat it as a suspended job.
func Stop(root int) (resume func(), stopped bool) {
	signalled := map[int]bool{}
	resume = func() {
		for _, pid := range slices.Backward(Beneath(root).Pids) {
			if signalled[pid] {
				_ = unix.Kill(pid, unix.SIGCONT)
			}
		}
	}
	// A process that waits in the kernel, for example for its vfork child, will stop before it runs again.
	isStill := func(pid int) bool {
		return hasState(pid, "T") || hasState(pid, "t") && !IsTracedBySelf(pid) || signalled[pid] && hasState(pid, "DZ")
	}
	for start, quiet := time.Now(), 0; time.Since(start) < giveUpAfter; time.Sleep(time.Millisecond) {
		quiet++
		for _, pid := range Beneath(root).Pids {
			if isStill(pid) {
				continue
			}
			quiet = 0
			if parent, _ := parentOf(pid); parent == root || isStill(parent) || time.Since(start) > giveUpAfter/5 {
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
