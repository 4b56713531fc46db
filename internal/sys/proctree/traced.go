package proctree

import (
	"os"
	"strconv"
)

// IsTracedBySelf reports whether one of this process's threads traces a process. Its stops then last only a moment.
func IsTracedBySelf(pid int) bool {
	tracer := number(read(pid, "status"), "TracerPid:")
	_, err := os.Stat("/proc/self/task/" + strconv.FormatInt(tracer, 10))
	return err == nil
}
