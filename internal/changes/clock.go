package changes

import (
	"math"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree"
)

const never = math.MaxInt64

// Now returns a time for [Tree.Since]. A file that changed before the call has no later ctime, and one that
// changes after the call has. The kernel stamps files from a clock that lags by up to a tick, so before Linux 6.13
// this waits for the next tick. Later kernels advance that clock at once when a fresh timestamp is asked for.
func Now() time.Time {
	const longestTick = 10 * time.Millisecond
	now := time.Now()
	fd, err := unix.MemfdCreate("clock", unix.MFD_CLOEXEC)
	if err != nil {
		time.Sleep(longestTick)
		return now
	}
	defer unix.Close(fd)
	for try := 0; time.Since(now) < 2*longestTick; try++ {
		var stat unix.Stat_t
		if unix.Fchmod(fd, 0o600) == nil && unix.Fstat(fd, &stat) == nil && stat.Ctim.Nano() > now.UnixNano() {
			break
		}
		if try > 0 {
			time.Sleep(longestTick / 20)
		}
	}
	return now
}

// changedAfter assumes that a ctime of whole seconds comes from a filesystem that drops the fraction.
func changedAfter(e fstree.Entry, since int64) bool {
	if e.Ctime.Nsec == 0 {
		return e.Exists() && e.Ctime.Nano()+1e9 > since
	}
	return e.Ctime.Nano() > since
}
