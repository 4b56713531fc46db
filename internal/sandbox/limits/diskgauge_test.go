package limits

import (
	"os"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lockrun/lockrun/internal/sys/asowner"
)

// The walk is made to last until the sandbox is frozen, as one of very many files would.
func TestSlowWalkFreezesASandboxThatMayBePastItsLimit(t *testing.T) {
	dir := t.TempDir()
	frozen, thawed := make(chan struct{}), make(chan struct{})
	d := &diskGauge{dir: dir, limit: 1 << 20, top: func() int { return 0 }}
	d.filesystem = d.filesystemUsage()
	d.freeze = func() (func() error, error) {
		close(frozen)
		return func() error {
			close(thawed)
			return nil
		}, nil
	}
	d.size = func() (int64, error) {
		// It passes the limit only once the walk has begun. Others may free space at the same moment.
		for range 32 {
			file, err := os.CreateTemp(dir, "")
			if err != nil {
				t.Fatal(err)
			}
			_, _ = file.Write(make([]byte, 2<<20))
			file.Close()
			select {
			case <-frozen:
				return asowner.DiskUsageWithoutLock(dir)
			case <-time.After(time.Second):
			}
		}
		t.Fatal("the sandbox was never frozen")
		return 0, nil
	}
	d.measure()
	await(t, thawed, "the thaw")
	if !d.hasGrownPastLimit() || d.hasGrownPastLimit() {
		t.Errorf("want it reported once; used: %d", d.used)
	}
}

func await(t *testing.T, event <-chan struct{}, what string) {
	t.Helper()
	select {
	case <-event:
	case <-time.After(30 * time.Second):
		t.Errorf("%s never came", what)
	}
}

// A cgroup cannot be frozen until the broker has answered a fallocate, and that takes the walk.
func TestWalkDoesNotWaitForAFreezeThatWaitsForIt(t *testing.T) {
	freezing, answered, thawed := make(chan struct{}), make(chan struct{}), make(chan struct{})
	d := &diskGauge{dir: t.TempDir(), limit: 1 << 20, grown: 2 << 20, empty: true, top: func() int { return 0 }}
	d.freeze = func() (func() error, error) {
		close(freezing)
		await(t, answered, "the answer")
		return func() error {
			close(thawed)
			return nil
		}, nil
	}
	d.size = func() (int64, error) {
		await(t, freezing, "the freeze")
		return 0, nil
	}
	if !d.admits(4096) {
		t.Error("an allocation that fits was refused")
	}
	close(answered)
	await(t, thawed, "the thaw")
}

func TestSleepingSandboxIsSampledInTimeForTheDisk(t *testing.T) {
	for _, c := range []struct {
		limit, grown int64
		time         time.Duration
		evenIfIdle   bool
	}{
		{limit: 4 << 30, time: 1024 * time.Millisecond},
		{limit: 50 << 20, time: diskInterval},
		{limit: 50 << 20, grown: 60 << 20, time: diskInterval, evenIfIdle: true},
	} {
		next := newSchedule(fastInterval)
		(&diskGauge{limit: c.limit, grown: c.grown}).hasten(&next)
		if next.room.Time != c.time || next.evenIfIdle != c.evenIfIdle {
			t.Errorf("%+v: got %+v", c, next)
		}
	}
}

// The filesystem's usage shows no rise here, as when others free space at the same time.
func TestWritesOfACommandThatEndsDuringAWalkAreNotForgotten(t *testing.T) {
	d := &diskGauge{limit: 2 << 20, empty: true, top: func() int { return 0 }}
	d.size = func() (int64, error) {
		d.addWrites(3 << 20)
		d.churn += 2 << 20
		d.size = func() (int64, error) { return 3 << 20, nil }
		time.Sleep(cheapWalk)
		return 1 << 20, nil
	}
	d.freeze = func() (func() error, error) { return nil, os.ErrInvalid }
	d.measure()
	if room := d.roomFor(0); room != -1<<20 {
		t.Errorf("the room is %d", room)
	}
}

// The gauge has no directory here, so its estimate never rises.
func TestSleepingSandboxIsWalkedOnceAfterItsLastActivity(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var size, walks, exceeded atomic.Int64
		w := &Watcher{stopped: make(chan struct{}), wasActive: make(chan struct{}, 1), target: Target{Exceeded: func(Set) { exceeded.Add(1) }}}
		w.disk = newDiskGauge("", 4<<20, func() (int64, error) { walks.Add(1); return size.Load(), nil }, func() int { return 0 }, nil)
		w.disk.measure()
		go w.checkEstimate()
		defer close(w.stopped)
		size.Store(8 << 20)
		w.noteActivity()
		time.Sleep(time.Hour)
		if walks.Load() != 2 || exceeded.Load() != 1 {
			t.Errorf("%d walks and %d kills; want 2 and 1", walks.Load(), exceeded.Load())
		}
	})
}
