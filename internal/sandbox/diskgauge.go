package sandbox

import (
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/snapshot"
)

// deletionSlack lets a box that is past its limit delete files, which in an overlay takes some space.
const deletionSlack = 1 << 20

// cheapWalk is a cost at which a walk beats the estimate, which falls short when others free space.
const cheapWalk = 5 * time.Millisecond

// diskGauge measures a box's files. A walk is slow, so it walks only when the filesystem has lost
// enough free space for the box to be past its limit, and now and then in case others freed as much.
type diskGauge struct {
	dir   string
	limit int64
	// deleted measures what the box holds open and a walk cannot find.
	deleted func() int64

	// last is nil before the first walk. It is read without the mutex, which a walk holds.
	last   atomic.Pointer[diskReading]
	mutex  sync.Mutex
	walked time.Time
	cost   time.Duration
	// tolerated is the size past the limit that the box has been stopped for already.
	tolerated int64
}

// diskReading is the box's size, and the filesystem's free space, at a walk.
type diskReading struct{ used, free int64 }

func (d *diskGauge) freeSpace() int64 {
	var stat unix.Statfs_t
	_ = unix.Statfs(d.dir, &stat)
	return int64(stat.Bfree) * stat.Bsize
}

func (d *diskGauge) walk() {
	start, free := time.Now(), d.freeSpace()
	used, err := snapshot.Size(d.dir + "/" + FilesDir)
	if err == nil && unix.Access(d.dir+"/"+SharedMemoryDir, unix.F_OK) == nil {
		var shared int64
		shared, err = snapshot.Size(d.dir + "/" + SharedMemoryDir)
		used += shared
	}
	if used += d.deleted(); err != nil { // a command can make a tree that defeats the walk
		used = max(used, d.estimate())
	}
	d.last.Store(&diskReading{used, free})
	d.walked, d.cost = time.Now(), time.Since(start)
}

// estimate returns the most that the box has likely used.
func (d *diskGauge) estimate() int64 {
	last := d.last.Load()
	if last == nil {
		return 0
	}
	return last.used + max(last.free-d.freeSpace(), 0)
}

// room returns how much more the box can take.
func (d *diskGauge) room() int64 {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if d.cost < cheapWalk || d.estimate() >= d.limit/2 {
		d.walk()
	}
	return max(d.limit-d.estimate(), 0)
}

// isOver reports whether the box is at its limit. It waits for no walk unless that is likely.
func (d *diskGauge) isOver() bool {
	if d.estimate() < d.limit {
		return false
	}
	d.mutex.Lock()
	defer d.mutex.Unlock()
	d.walk()
	return d.last.Load().used >= d.limit
}

// hasGrownPastLimit reports each further step past the limit once.
func (d *diskGauge) hasGrownPastLimit() bool {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	since := time.Since(d.walked)
	if since > max(time.Second, 100*d.cost) || since > 4*d.cost && d.estimate() > max(d.limit, d.tolerated) {
		d.walk()
	}
	used := d.last.Load().used
	grown := used > max(d.limit, d.tolerated)
	if used <= d.limit {
		d.tolerated = 0
	} else if grown || used+deletionSlack < d.tolerated {
		d.tolerated = used + deletionSlack
	}
	return grown
}
