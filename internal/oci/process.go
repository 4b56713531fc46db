package oci

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sys/proctree"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// processID identifies one process. A pid alone does not, because pids are reused.
type processID struct {
	Pid       int    `json:"pid"`
	StartTime string `json:"startTime"`
	Boot      string `json:"boot"`
}

func identify(pid int) processID {
	return processID{Pid: pid, StartTime: proctree.StartTime(pid), Boot: textfile.Kernel("/proc/sys/kernel/random/boot_id")}
}

// open returns a pidfd for the process, or ErrNotRunning. The identity is checked after the pidfd is
// taken, so nothing done through it can reach another process.
func (id processID) open() (int, error) {
	if id.Pid <= 0 {
		return -1, ErrNotRunning
	}
	pidfd, err := unix.PidfdOpen(id.Pid, 0)
	if errors.Is(err, unix.ESRCH) || errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOENT) { // the last two mean that a thread has the id now
		return -1, ErrNotRunning
	} else if err != nil {
		return -1, fmt.Errorf("open process %d: %w", id.Pid, err)
	}
	if identify(id.Pid) != id || waitForExit(pidfd, 0) {
		unix.Close(pidfd)
		return -1, ErrNotRunning
	}
	return pidfd, nil
}

// waitForExit reports whether the process ends within the time.
func waitForExit(pidfd int, limit time.Duration) bool {
	for deadline := time.Now().Add(limit); ; {
		ready, err := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, int(max(time.Until(deadline), 0).Milliseconds()))
		if !errors.Is(err, unix.EINTR) {
			return ready > 0
		}
	}
}
