package proctree

import (
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// Places among the fields of /proc/PID/stat that follow the command's name.
const (
	stateField     = 0
	parentField    = 1
	threadsField   = 17
	utimeField     = 11
	cstimeField    = 14
	startTimeField = 19
)

// statFields returns those fields, or none if the process is gone.
func statFields(pid int) []string {
	stat := textfile.Kernel("/proc/" + strconv.Itoa(pid) + "/stat")
	if fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:]); len(fields) > startTimeField {
		return fields
	}
	return nil
}

// Uptime returns the time since boot, as coarsely as a process's start is known.
func Uptime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now)
	return time.Duration(now.Nano()).Truncate(tick)
}

// StartedBefore reports whether a process is older than an [Uptime].
func StartedBefore(pid int, uptime time.Duration) bool {
	ticks, _ := strconv.ParseInt(StartTime(pid), 10, 64)
	return time.Duration(ticks)*tick < uptime
}

// InnermostID returns the id that a process has in its own pid namespace, or 0 if it is gone.
func InnermostID(pid int) int {
	_, rest, _ := strings.Cut(read(pid, "status"), "\nNSpid:")
	ids, _, _ := strings.Cut(rest, "\n")
	id, _ := strconv.Atoi(ids[strings.LastIndexByte(ids, '\t')+1:])
	return id
}

// StartTime returns when a process started, in ticks since boot, or "" if it is gone.
func StartTime(pid int) string {
	if fields := statFields(pid); fields != nil {
		return fields[startTimeField]
	}
	return ""
}
