package proctree

import (
	"testing"
	"time"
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
