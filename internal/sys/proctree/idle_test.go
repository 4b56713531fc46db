package proctree

import (
	"testing"
	"time"

	"github.com/lockrun/lockrun/test/testbed"
)

func TestClocksAreReadBeforeALimitCanBePassed(t *testing.T) {
	const interval = 20 * time.Millisecond
	for _, c := range []struct {
		processes int
		room      time.Duration
		want      int
	}{
		{1, time.Hour, 1},
		{100, time.Hour, 11},
		{1000, time.Hour, 13},
		{1000, 50 * time.Millisecond, 2},
		{1000, time.Millisecond, 1},
	} {
		if got := stride(c.processes, interval, Headroom{Time: c.room}); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}

func TestIdleWatchWakesOnlyForActivity(t *testing.T) {
	s, watch := startShell(t), NewIdleWatch()
	defer watch.Close()
	room := Headroom{Memory: Unlimited, Threads: Unlimited, Time: time.Hour}
	await := func() bool { return watch.Await(time.Millisecond, room) }
	awaitBriefly := func() bool {
		interrupted := make(chan struct{})
		time.AfterFunc(50*time.Millisecond, func() {
			watch.Interrupt()
			close(interrupted)
		})
		ran := await()
		<-interrupted
		watch.ClearInterrupt()
		return ran
	}

	if watch.Beneath(s.pid); !await() {
		t.Error("a new process does not count as active")
	}
	testbed.WaitFor(t, "the shell to be idle", func() bool {
		watch.Beneath(s.pid)
		return !awaitBriefly()
	})
	if s.run("echo"); !await() {
		t.Error("the shell ran unnoticed")
	}
	if watch.Close(); await() {
		t.Error("a closed watch reports activity")
	}
}
