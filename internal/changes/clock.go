package changes

import (
	"math"
	"time"

	"golang.org/x/sys/unix"
)

const never = math.MaxInt64

// Now returns a time for [Tree.Since]: files changed before the call have no later ctime, and those changed
// after it have one. The kernel stamps files from a clock that lags by up to a tick, so before Linux 6.13
// this waits for the next. From then on, asking for a fresh stamp moves that clock at once.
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

// changedAfter takes a ctime of whole seconds to be from a filesystem that keeps no more.
func (n node) changedAfter(since int64) bool {
	if n.Ctime%1e9 == 0 {
		return n.exists() && n.Ctime+1e9 > since
	}
	return n.Ctime > since
}
