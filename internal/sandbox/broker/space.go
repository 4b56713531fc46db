package broker

import (
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// allocating refuses space that would pass the disk limit at once. Sampling still enforces that limit,
// so a caller that swaps the descriptor meanwhile gains nothing.
func allocating(b *Broker, c *call) (int, error) {
	const freesSpace = unix.FALLOC_FL_PUNCH_HOLE | unix.FALLOC_FL_COLLAPSE_RANGE
	link := c.proc("fd/" + strconv.Itoa(c.int(0)))
	path, err := os.Readlink(link)
	var stat unix.Stat_t
	if err != nil || unix.Stat(link, &stat) != nil || c.int(1)&freesSpace != 0 {
		return 0, errContinue
	}
	offset, length := int64(c.args[2]), int64(c.args[3])
	held := min(stat.Blocks*512, max(stat.Size-offset, 0)) // the most of the range that has blocks already
	if length > held && !b.HasRoom(path, length-held) {
		return 0, unix.ENOSPC
	}
	return 0, errContinue
}
