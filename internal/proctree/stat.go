package proctree

import (
	"strconv"
	"strings"

	"github.com/lockrun/lockrun/internal/textfile"
)

// Places among the fields of /proc/PID/stat that follow the command's name.
const (
	parentField    = 1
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

// StartTime returns when a process started, in ticks since boot, or "" if it is gone.
func StartTime(pid int) string {
	if fields := statFields(pid); fields != nil {
		return fields[startTimeField]
	}
	return ""
}
