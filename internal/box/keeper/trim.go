package keeper

import (
	"os"
	"runtime/debug"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// trimDelay is how long after its last request a keeper calls trimMemory.
	trimDelay = time.Second
	// firstTrimDelay is longer, since a new box is about to be used, and many forks that start together compete for the processors.
	firstTrimDelay = 5 * time.Second
)

// trimMemory gives back what an idle keeper does not need: its free heap, and its mappings of the
// binary's unchanged pages, which stay in the page cache.
func trimMemory() {
	ranges := unchangedRanges()
	debug.FreeOSMemory()
	for _, r := range ranges {
		// One fault would map the whole of a large page again. Different advice for every other stripe splits the mapping, and prevents that.
		for start := (r[0] + 2*stripe - 1) &^ (2*stripe - 1); start+stripe <= r[1]; start += 2 * stripe {
			advise(start, stripe, unix.MADV_RANDOM)
		}
	}
	for _, r := range ranges {
		advise(r[0], r[1]-r[0], unix.MADV_DONTNEED)
	}
}

const stripe = 256 << 10

func advise(start, size uint64, advice int) {
	_, _, _ = unix.Syscall(unix.SYS_MADVISE, uintptr(start), uintptr(size), uintptr(advice))
}

// unchangedRanges returns the read-only mappings of files, except those that were written to earlier, as relocations are.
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
