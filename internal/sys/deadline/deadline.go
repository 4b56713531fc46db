// Package deadline keeps timers that stand still while a box is paused.
package deadline

import (
	"sync"
	"time"
)

// Clock's zero value is running. Any goroutine may call its methods.
type Clock struct {
	mutex    sync.Mutex
	pausedAt time.Time
	timers   map[*timer]bool
}

type timer struct {
	*time.Timer
	due time.Time
}

// After calls expire once the clock has run for a while, unless cancel comes first. With no while, it never does.
func (c *Clock) After(while time.Duration, expire func()) (cancel func()) {
	if while == 0 {
		return func() {}
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	t := &timer{due: time.Now().Add(while)}
	if !c.pausedAt.IsZero() {
		t.due = c.pausedAt.Add(while)
	}
	t.Timer = time.AfterFunc(while, func() {
		c.mutex.Lock()
		due := c.timers[t] && c.pausedAt.IsZero() && !time.Now().Before(t.due) // or Resume sets it again
		if due {
			delete(c.timers, t)
		}
		c.mutex.Unlock()
		if due {
			expire()
		}
	})
	if c.timers == nil {
		c.timers = map[*timer]bool{}
	}
	c.timers[t] = true
	return func() {
		c.mutex.Lock()
		defer c.mutex.Unlock()
		t.Stop()
		delete(c.timers, t)
	}
}

// Pause stops a running clock.
func (c *Clock) Pause() {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.pausedAt = time.Now()
}

// Resume starts a paused clock, and returns how long it stood still.
func (c *Clock) Resume() time.Duration {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.pausedAt.IsZero() {
		return 0
	}
	paused := time.Since(c.pausedAt)
	c.pausedAt = time.Time{}
	for t := range c.timers {
		t.due = t.due.Add(paused)
		t.Reset(time.Until(t.due))
	}
	return paused
}
