package broker

import (
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// handleFallocate refuses an allocation that would exceed the disk limit in one step. Sampling still enforces
// that limit, so a caller that swaps the descriptor after the check gains nothing.
func handleFallocate(b *Broker, c *call) (int, error) {
	const freesSpace = unix.FALLOC_FL_PUNCH_HOLE | unix.FALLOC_FL_COLLAPSE_RANGE
	link := c.procPath("fd/" + strconv.Itoa(c.int(0)))
	path, err := os.Readlink(link)
	var stat unix.Stat_t
	if err != nil || unix.Stat(link, &stat) != nil || c.int(1)&freesSpace != 0 {
		return 0, errContinue
	}
	offset, length := int64(c.args[2]), int64(c.args[3])
	allocated := min(stat.Blocks*512, max(stat.Size-offset, 0)) // at most this much of the range has blocks already
	if length > allocated && !b.HasRoom(path, length-allocated) {
		return 0, unix.ENOSPC
	}
	return 0, errContinue
}
