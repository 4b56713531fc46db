package box

import (
	"os"
	"runtime/debug"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// trimMemory gives back what an idle keeper does not need: its free heap, and its hold on the
// binary's unchanged pages, which stay in the page cache.
func trimMemory() {
	ranges := unchangedRanges()
	debug.FreeOSMemory()
	for _, r := range ranges {
		_, _, _ = unix.Syscall(unix.SYS_MADVISE, uintptr(r[0]), uintptr(r[1]-r[0]), unix.MADV_DONTNEED)
	}
}

// unchangedRanges leaves out a read-only range that was written to first, as for relocations.
func unchangedRanges() (ranges [][2]uint64) {
	maps, _ := os.ReadFile("/proc/self/smaps")
	var current [2]uint64
	for line := range strings.Lines(string(maps)) {
		parts := strings.Fields(line)
		if first, last, isHeading := strings.Cut(parts[0], "-"); isHeading {
			current = [2]uint64{}
			if len(parts) >= 6 && parts[5][0] == '/' && parts[1][1] == '-' {
				current[0], _ = strconv.ParseUint(first, 16, 64)
				current[1], _ = strconv.ParseUint(last, 16, 64)
			}
		} else if parts[0] == "Anonymous:" && parts[1] != "0" {
			current = [2]uint64{}
		} else if parts[0] == "Swap:" && parts[1] == "0" && current[1] != 0 {
			ranges = append(ranges, current)
		}
	}
	return ranges
}
