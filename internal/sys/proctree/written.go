package proctree

import (
	"strconv"
	"strings"

	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// Written is how many bytes each process has written to disks, with the children that it has reaped.
type Written map[int]int64

// Written leaves out the processes that the caller may not inspect.
func (t Tree) Written() Written {
	written := make(Written, len(t.Pids))
	for _, pid := range t.Pids {
		_, rest, _ := strings.Cut(textfile.Kernel("/proc/"+strconv.Itoa(pid)+"/io"), "\nwrite_bytes: ")
		number, _, _ := strings.Cut(rest, "\n")
		written[pid], _ = strconv.ParseInt(number, 10, 64)
	}
	return written
}

// Since adds up what the processes have written since an earlier count.
func (w Written) Since(earlier Written) (bytes int64) {
	for pid, count := range w {
		bytes += max(count-earlier[pid], 0)
	}
	return bytes
}
