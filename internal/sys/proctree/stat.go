package proctree

import (
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// Path returns the path of one of a process's files in /proc.
func Path(pid int, name string) string { return "/proc/" + strconv.Itoa(pid) + "/" + name }

func read(pid int, name string) string {
	content, _ := os.ReadFile(Path(pid, name))
	return string(content)
}

// values returns the words that follow key in a file such as /proc/PID/status. It never matches the first
// line, which may hold a name that the process chose.
func values(text, key string) []string {
	_, rest, _ := strings.Cut(text, "\n"+key)
	line, _, _ := strings.Cut(rest, "\n")
	return strings.Fields(line)
}

// number returns the first of those words as a number, or 0.
func number(text, key string) (n int64) {
	if words := values(text, key); len(words) > 0 {
		n, _ = strconv.ParseInt(words[0], 10, 64)
	}
	return n
}

// Indexes of the fields of /proc/PID/stat that follow the command's name.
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
	stat := textfile.Kernel(Path(pid, "stat"))
	if fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:]); len(fields) > startTimeField {
		return fields
	}
	return nil
}

// Uptime returns the time since boot, rounded down to a tick like a process's start time.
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
func InnermostID(pid int) (id int) {
	if ids := values(read(pid, "status"), "NSpid:"); len(ids) > 0 {
		id, _ = strconv.Atoi(ids[len(ids)-1])
	}
	return id
}

// StartTime returns when a process started, in ticks since boot, or "" if it is gone.
func StartTime(pid int) string {
	if fields := statFields(pid); fields != nil {
		return fields[startTimeField]
	}
	return ""
}
