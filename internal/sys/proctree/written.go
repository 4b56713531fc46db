package proctree

import "github.com/lockrun/lockrun/internal/sys/textfile"

// Written is how many bytes each process has written to disks, including the children that it has reaped.
type Written map[int]int64

// Written samples the descendants. A process that the caller may not inspect counts as 0.
func (t Tree) Written() Written {
	written := make(Written, len(t.Pids))
	for _, pid := range t.Pids {
		written[pid] = number(textfile.Kernel(Path(pid, "io")), "write_bytes:")
	}
	return written
}

// Since adds up what the processes have written since an earlier sample.
func (w Written) Since(earlier Written) (bytes int64) {
	for pid, count := range w {
		bytes += max(count-earlier[pid], 0)
	}
	return bytes
}
