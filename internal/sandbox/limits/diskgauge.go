package limits

import (
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sys/proctree"
)

const (
	// deletionSlack lets a box that is past its limit delete files, which in an overlay takes some space.
	deletionSlack = 1 << 20
	// inodeSize is what a walk counts for an empty file.
	inodeSize = 512
	// A walk is cheap if it takes less than cheapWalk, or covers fewer than fewFiles.
	cheapWalk = 5 * time.Millisecond
	fewFiles  = 1000
	// smallChurn is how much may be written or freed before a cheap walk is better than the estimate,
	// from which others can hide growth by freeing space at the same time.
	smallChurn = 256 << 10
	// freezeAfter is how long a walk lets a sandbox that may be past its limit go on writing.
	freezeAfter = 10 * time.Millisecond
	// fastestWrite is about the most bytes that a sandbox writes in a millisecond.
	fastestWrite = 4 << 20
)

// diskGauge measures private space that is on the host's disk. Only a walk of the files is exact, and
// its cost grows with their number. So the gauge estimates from the filesystem's usage, and walks when
// the estimate passes the limit. Others share that filesystem, so only a walk's result can end a command.
// The sandbox is frozen during a slow walk, so that the overshoot does not depend on the walk's length.
type diskGauge struct {
	dir string
	// size walks the files. top returns the process beneath which the sandbox lives, or 0.
	size   func() (int64, error)
	top    func() int
	freeze func() (thaw func() error, err error)

	// walking is held during a walk. mutex guards the fields below; it is taken second, and not held during a walk.
	walking sync.Mutex
	mutex   sync.Mutex
	limit   int64
	// used is the size at the last walk.
	used int64
	walk timing
	// filesystem is the whole filesystem's usage at the last sample.
	filesystem int64
	// grown adds up the rises in that usage since the last walk, so that what others free at another
	// time hides nothing. churn adds up the falls too.
	grown, churn int64
	// While the sandbox is frozen or empty it cannot write, so others have made the filesystem's changes.
	frozen, empty bool
	// wrote is what the sandbox's processes have written since the last walk, to any path.
	wrote         int64
	writtenAtWalk proctree.Written
	writeCount    timing
	// unnamedWriters counts those who write files that have no name until they are whole.
	unnamedWriters int
	// incomplete is set if the last walk may have missed such a file.
	incomplete bool
	// falseAlarm is set if the last walk found little of the growth that had been estimated.
	falseAlarm bool
	// tolerated is a size past the limit for which the commands have already been killed.
	tolerated int64
	// refusedAt is when an allocation was last refused.
	refusedAt time.Time
}

func newDiskGauge(dir string, limit int64, size func() (int64, error), top func() int, freeze func() (func() error, error)) *diskGauge {
	d := &diskGauge{dir: dir, limit: limit, size: size, top: top, freeze: freeze}
	d.filesystem = d.filesystemUsage()
	return d
}

// timing is when a piece of work last ended, and how long it took.
type timing struct {
	ended time.Time
	cost  time.Duration
}

func timingSince(start time.Time) timing { return timing{time.Now(), time.Since(start)} }

// isDue reports whether the work can be done again without taking more than 1/share of the time.
func (t timing) isDue(share time.Duration) bool { return time.Since(t.ended) >= share*t.cost }

func (d *diskGauge) filesystemUsage() int64 {
	var stat unix.Statfs_t
	_ = unix.Statfs(d.dir, &stat)
	return int64(stat.Blocks-stat.Bfree)*stat.Bsize + int64(stat.Files-stat.Ffree)*inodeSize
}

// sample returns the most that the sandbox has likely used. The mutex is held.
func (d *diskGauge) sample() int64 {
	usage := d.filesystemUsage()
	if change := usage - d.filesystem; !d.frozen && !d.empty {
		d.grown += max(change, 0)
		d.churn += max(change, -change)
	}
	d.filesystem = usage
	return d.used + d.growth()
}

// growth counts the sandbox's own writes where others have freed space just as fast.
func (d *diskGauge) growth() int64 { return max(d.grown, min(d.wrote, d.churn)) }

func (d *diskGauge) seemsOver() bool {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	return d.sample() > d.limit
}

func (d *diskGauge) setLimit(limit int64) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	d.limit = limit
}

// set changes frozen or empty, once what came before has been counted.
func (d *diskGauge) set(flag *bool, value bool) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if *flag != value {
		d.sample()
		*flag = value
	}
}

// setEmpty does nothing to a nil gauge.
func (d *diskGauge) setEmpty(empty bool) {
	if d != nil {
		d.set(&d.empty, empty)
	}
}

func (d *diskGauge) countUnnamedWriters(change int) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	d.unnamedWriters += change
}

// measureIf walks the files if needed says so. It calls needed with the mutex held.
func (d *diskGauge) measureIf(needed func() bool) {
	ask := func() bool {
		d.mutex.Lock()
		defer d.mutex.Unlock()
		return needed()
	}
	if !ask() {
		return
	}
	if !d.walking.TryLock() {
		if d.walking.Lock(); !ask() { // the walk that was under way has answered it
			d.walking.Unlock()
			return
		}
	}
	defer d.walking.Unlock()
	d.measure()
}

func (d *diskGauge) measure() {
	start, written := time.Now(), proctree.Beneath(d.top()).Written()
	d.mutex.Lock()
	estimate, last, grown, churn, wrote := d.sample(), d.used, d.grown, d.churn, d.wrote
	wasWithin := last <= d.limit
	incomplete := d.unnamedWriters > 0 && (churn > smallChurn || d.incomplete)
	d.mutex.Unlock()
	if wasWithin { // past it, commands are refused their writes
		done := make(chan struct{})
		defer close(done)
		go d.freezeIfOver(done)
	}
	used, err := d.size()
	if err != nil { // a command can make a tree that defeats the walk
		used = max(used, estimate)
	}
	d.mutex.Lock()
	defer d.mutex.Unlock()
	d.falseAlarm = estimate > d.limit && used-last < (estimate-last)/2
	// The walk may have missed what was counted while it ran.
	d.used, d.grown, d.churn, d.wrote = used, d.grown-grown, d.churn-churn, d.wrote-wrote
	d.writtenAtWalk, d.walk, d.incomplete = written, timingSince(start), incomplete
}

// freezeIfOver freezes the sandbox as soon as the estimate is past the limit, until done is closed.
// No walk may wait for it: a cgroup cannot be frozen while a process waits for the broker, and the
// broker may be waiting for the walk.
func (d *diskGauge) freezeIfOver(done <-chan struct{}) {
	for over := false; !over; over = d.seemsOver() {
		select {
		case <-done:
			return
		case <-time.After(freezeAfter):
		}
	}
	thaw, err := d.freeze()
	if err != nil { // it runs on, and the walk still judges it
		return
	}
	d.set(&d.frozen, true)
	<-done
	d.set(&d.frozen, false)
	_ = thaw() // its cgroup may be gone
}

// countWrites reads the processes' write counts, if they could take the estimate past a size. The mutex is held.
func (d *diskGauge) countWrites(size int64) {
	if d.used+d.churn > size {
		start := time.Now()
		d.wrote = max(d.wrote, proctree.Beneath(d.top()).Written().Since(d.writtenAtWalk))
		d.writeCount = timingSince(start)
	}
}

func (d *diskGauge) addWrites(bytes int64) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	d.wrote += bytes
}

// isCheap also goes by the size, which bounds the number of files, since a busy host slows any walk.
func (d *diskGauge) isCheap() bool { return d.walk.cost < cheapWalk || d.used < fewFiles*inodeSize }

// watch is called at each sample of a sandbox that runs.
func (d *diskGauge) watch() {
	d.measureIf(func() bool {
		threshold := max(d.limit, d.tolerated)
		if d.sample() > threshold || d.writeCount.isDue(50) {
			d.countWrites(threshold)
		}
		switch {
		case d.used+d.growth() <= threshold:
			return false
		case d.used <= d.limit && (!d.falseAlarm || d.wrote > (d.limit-d.used)/2):
			return true
		}
		return d.walk.isDue(10) // others are likely the writers, and must not keep the sandbox frozen
	})
}

// untilRoutineWalk returns how long it is until the estimate should be checked, although it is within the limit.
// Such walks are at least a second apart, and take at most a hundredth of the time.
func (d *diskGauge) untilRoutineWalk() time.Duration {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	return time.Until(d.walk.ended.Add(max(time.Second, 100*d.walk.cost)))
}

// hasten makes sure that the next sample comes in time for the disk, even if the sandbox goes to sleep.
func (d *diskGauge) hasten(next *schedule) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	left := max(d.limit, d.tolerated) - d.used - d.growth()
	next.evenIfIdle = left < 0 // watch has put off a walk
	next.room.Time = min(next.room.Time, max(time.Duration(left/fastestWrite)*time.Millisecond, diskInterval))
}

// roomFor returns how much more the sandbox can take. It is exact if that is less than needed, and may
// otherwise be too little.
func (d *diskGauge) roomFor(needed int64) int64 {
	d.measureIf(func() bool {
		d.sample()
		d.countWrites(d.limit - needed)
		isStale := d.walk.ended.IsZero() || d.incomplete && d.unnamedWriters == 0 || d.isCheap() && max(d.churn, d.wrote) > smallChurn
		return isStale || d.limit-d.used-d.growth() < needed
	})
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if estimated := d.limit - d.used - d.growth(); estimated >= needed {
		return estimated
	}
	return d.limit - d.used
}

// admits reports whether an allocation fits.
func (d *diskGauge) admits(bytes int64) bool {
	if d.roomFor(bytes) >= bytes {
		return true
	}
	d.mutex.Lock()
	defer d.mutex.Unlock()
	d.refusedAt = time.Now()
	return false
}

func (d *diskGauge) hasRefusedSince(moment time.Time) bool {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	return d.refusedAt.After(moment)
}

// hasGrownPastLimit reports whether a walk has found the sandbox past its limit, and further past than last reported.
func (d *diskGauge) hasGrownPastLimit() bool {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	grown := d.used > max(d.limit, d.tolerated)
	if d.used <= d.limit {
		d.tolerated = 0
	} else if grown || d.used+deletionSlack < d.tolerated {
		d.tolerated = d.used + deletionSlack
	}
	return grown
}
