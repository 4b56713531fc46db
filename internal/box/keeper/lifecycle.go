package keeper

import (
	"cmp"
	"sync"
	"time"

	"github.com/lockrun/lockrun/internal/box/boxdir"
	"github.com/lockrun/lockrun/internal/box/protocol"
	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/sys/deadline"
)

// maxWait bounds each wait for commands to start or to be reported, since a sandbox can drag those out.
const maxWait = 2 * time.Second

// effects is what a lifecycle does to the world. All but removeBox are called with its mutex held.
type effects interface {
	freeze() error
	thaw() error
	// stopSandbox ends every process, frozen or not. Running commands report the cause.
	stopSandbox(cause event.Event)
	// lastTraffic returns when a published port last carried any, or the zero time.
	lastTraffic() time.Time
	saveExpiry(time.Time)
	removeBox()
	// exit ends the keeper.
	exit()
}

// phase only ever moves forward. A box that starts again gets a new keeper.
type phase int

const (
	running phase = iota
	// stopping refuses new commands, and waits for those that are starting.
	stopping
	stopped
)

// lifecycle decides when a box takes commands, freezes, stops and is removed. Any goroutine may call its methods.
//
// A running box is frozen while it is paused or held. A pause is the user's, and refuses commands. A hold
// is that of a caller which is reading the box's files, and makes commands wait.
type lifecycle struct {
	name    string
	effects effects
	// clock times --idle-timeout and --ttl, and stands still while the box is frozen.
	clock deadline.Clock

	// freezing lets one change of paused or holds happen at a time. It is taken before mutex.
	freezing       sync.Mutex
	mutex          sync.Mutex
	changed        sync.Cond
	phase          phase
	paused         bool
	holds          int
	idleTimeout    time.Duration
	removeWhenIdle bool
	// expires is zero without a --ttl. expirySet is when an update last set it.
	expires, expirySet time.Time
	cancelExpiry       func()
	// temporary is set if the box was started only for work on its files. It then stops once nothing uses it.
	temporary bool
	// awaitsRemoval is set once the box has gone idle with --on-idle remove.
	awaitsRemoval bool
	// stopCause is why the box is stopping, if that is known.
	stopCause event.Event
	// users counts the requests and jobs that keep the box from being idle.
	users           int
	cancelIdleTimer func()
	// starting counts those that are putting a process in the sandbox, or signalling those there. A freeze or a stop waits for them.
	starting int
	// commands counts the running commands, scripts and jobs, and reporting those whose callers are being told of their end.
	commands, reporting int
}

func newLifecycle(name string, p policy.Policy, expires time.Time, effects effects) *lifecycle {
	l := &lifecycle{
		name: name, effects: effects, idleTimeout: p.IdleTimeout, removeWhenIdle: p.OnIdle == policy.IdleRemove,
		expires: expires, cancelIdleTimer: func() {}, cancelExpiry: func() {},
	}
	l.changed.L = &l.mutex
	return l
}

// startTimers starts to count --idle-timeout and --ttl.
func (l *lifecycle) startTimers() {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.cancelIdleTimer = l.clock.After(l.idleTimeout, l.stopIfIdle)
	l.startExpiryTimer()
}

// awaitExpiry is startTimers for a box that is stopped from the beginning.
func (l *lifecycle) awaitExpiry() {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.phase = stopped
	l.startExpiryTimer()
}

func (l *lifecycle) startExpiryTimer() {
	if l.cancelExpiry(); !l.expires.IsZero() {
		l.cancelExpiry = l.clock.After(max(time.Until(l.expires), 1), l.expire)
	}
}

// update takes a policy's lifetimes if apply, which is given the expiry to store, succeeds. With newTTL, the --ttl counts from now.
// The request is one of the users, so the new --idle-timeout starts to count when that ends.
func (l *lifecycle) update(p policy.Policy, newTTL bool, apply func(expires time.Time) error) error {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.awaitZero(&l.starting) // they would take the old rlimits too late to have them lowered
	if l.phase != running {
		return protocol.StoppedError(l.name)
	}
	expires := l.expires
	if newTTL {
		expires = boxdir.ExpiryAfter(p.TTL)
	}
	if err := apply(expires); err != nil {
		return err
	}
	l.idleTimeout, l.removeWhenIdle = p.IdleTimeout, p.OnIdle == policy.IdleRemove
	if newTTL {
		l.expires, l.expirySet = expires, time.Now()
		l.startExpiryTimer()
	}
	return nil
}

func (l *lifecycle) isFrozen() bool { return l.paused || l.holds > 0 }

// refusal returns why the box takes no commands, or nil.
func (l *lifecycle) refusal() error {
	switch {
	case l.phase != running:
		return protocol.StoppedError(l.name)
	case l.paused:
		return protocol.PausedError(l.name)
	}
	return nil
}

// state returns the state that the user sees, and how many commands are running.
func (l *lifecycle) state() (state protocol.State, commands int) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	switch {
	case l.phase == stopped:
		return protocol.StateStopped, 0
	case l.paused:
		return protocol.StatePaused, l.commands
	}
	return protocol.StateRunning, l.commands
}

// unlessStopped does quick work on the sandbox, whose state cannot change meanwhile.
func (l *lifecycle) unlessStopped(work func(frozen bool) error) error {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if l.phase == stopped {
		return protocol.StoppedError(l.name)
	}
	return work(l.isFrozen())
}

// use keeps the box from being idle until done is called.
func (l *lifecycle) use() (done func()) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.users++
	l.cancelIdleTimer()
	return func() {
		l.mutex.Lock()
		defer l.mutex.Unlock()
		switch l.users--; {
		case l.users > 0 || l.phase == stopped:
		case l.temporary:
			l.stopLocked(false)
		default:
			l.cancelIdleTimer = l.clock.After(l.idleTimeout, l.stopIfIdle)
		}
	}
}

// markTemporary makes the box temporary if asked, and reports whether it is.
func (l *lifecycle) markTemporary(asked bool) bool {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.temporary = l.temporary || asked
	return l.temporary
}

// keepRunning makes a temporary box an ordinary one. It fails if the box takes no commands.
func (l *lifecycle) keepRunning() error {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.temporary = false
	return l.refusal()
}

// admit lets the caller put a process in the sandbox, once no hold is left. The caller then calls done.
func (l *lifecycle) admit() (done func(), err error) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	for l.holds > 0 && l.phase == running {
		l.changed.Wait()
	}
	if err := l.refusal(); err != nil {
		return nil, err
	}
	l.starting++
	return func() { l.add(&l.starting, -1) }, nil
}

// whenThawed does work once the box is not frozen, and delays a freeze meanwhile. If the box stops first, it does nothing.
func (l *lifecycle) whenThawed(work func()) {
	l.mutex.Lock()
	for l.isFrozen() && l.phase == running {
		l.changed.Wait()
	}
	if l.phase != running {
		l.mutex.Unlock()
		return
	}
	l.starting++
	l.mutex.Unlock()
	defer l.add(&l.starting, -1)
	work()
}

// commandBegins counts a command, script or job until commandEnds.
func (l *lifecycle) commandBegins() { l.add(&l.commands, 1) }

// commandEnds calls report, if it is not nil, to tell the command's callers. The command no longer counts
// by the time that they know, but a keeper that is stopping waits until they do.
func (l *lifecycle) commandEnds(report func()) {
	l.add(&l.reporting, 1)
	defer l.add(&l.reporting, -1)
	l.add(&l.commands, -1)
	if report != nil {
		report()
	}
}

func (l *lifecycle) add(counter *int, change int) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	*counter += change
	l.changed.Broadcast()
}

// awaitZero waits for at most maxWait. It is called with the mutex held, and releases that meanwhile.
func (l *lifecycle) awaitZero(counter *int) {
	deadline := time.Now().Add(maxWait)
	defer time.AfterFunc(maxWait, func() { l.add(counter, 0) }).Stop()
	for *counter > 0 && time.Now().Before(deadline) {
		l.changed.Wait()
	}
}

func (l *lifecycle) setPaused(paused bool) error {
	var was bool
	return l.changeFreeze(func() { was, l.paused = l.paused, paused }, func() { l.paused = was })
}

// hold freezes the box until release is called.
func (l *lifecycle) hold() (release func() error, err error) {
	take, drop := func() { l.holds++ }, func() { l.holds-- }
	if err := l.changeFreeze(take, drop); err != nil {
		return nil, err
	}
	return func() error { return l.changeFreeze(drop, func() {}) }, nil
}

// changeFreeze changes paused or holds, and freezes or thaws the sandbox to match. If that fails, it calls undo.
func (l *lifecycle) changeFreeze(change, undo func()) (err error) {
	l.freezing.Lock()
	defer l.freezing.Unlock()
	l.mutex.Lock()
	defer l.mutex.Unlock()
	defer l.changed.Broadcast()
	wasFrozen := l.isFrozen()
	change()
	freezes, thaws := l.isFrozen() && !wasFrozen, wasFrozen && !l.isFrozen()
	if freezes {
		l.awaitZero(&l.starting)
	}
	switch {
	case l.phase == stopped:
		err = protocol.StoppedError(l.name)
	case freezes:
		if err = l.effects.freeze(); err == nil {
			l.clock.Pause()
		}
	case thaws:
		if err = l.effects.thaw(); err == nil {
			l.resumeClock()
		}
	}
	if err != nil {
		undo()
	}
	return err
}

func (l *lifecycle) resumeClock() {
	if frozenFor := l.clock.Resume(); !l.expires.IsZero() {
		l.expires = l.expires.Add(min(frozenFor, time.Since(l.expirySet)))
		l.effects.saveExpiry(l.expires)
	}
}

// stop ends the sandbox. The keeper exits too, unless it has yet to remove the box. The cause may be nil.
func (l *lifecycle) stop(cause event.Event) { l.stopFor(cause, false) }

// quit ends the sandbox and the keeper.
func (l *lifecycle) quit(cause event.Event) { l.stopFor(cause, true) }

func (l *lifecycle) stopFor(cause event.Event, quit bool) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.stopCause = cmp.Or(l.stopCause, cause)
	l.stopLocked(quit)
}

func (l *lifecycle) stopLocked(quit bool) {
	if l.phase == running {
		l.phase = stopping
		l.awaitZero(&l.starting) // they use descriptors that the sandbox is about to close
	}
	if l.phase == stopping {
		l.effects.stopSandbox(cmp.Or[event.Event](l.stopCause, event.KilledWithBox{}))
		if l.isFrozen() {
			l.resumeClock()
		}
		l.phase, l.paused = stopped, false
		l.changed.Broadcast()
	}
	l.awaitZero(&l.commands) // so that each caller learns how its command ended
	l.awaitZero(&l.reporting)
	if quit || l.expires.IsZero() && !l.awaitsRemoval {
		l.effects.exit()
	}
}

func (l *lifecycle) stopIfIdle() {
	l.mutex.Lock()
	switch left := time.Until(l.effects.lastTraffic().Add(l.idleTimeout)); {
	case l.users > 0 || l.idleTimeout == 0:
	case left > 0:
		l.cancelIdleTimer()
		l.cancelIdleTimer = l.clock.After(left, l.stopIfIdle)
	default:
		l.awaitsRemoval = l.removeWhenIdle
		l.stopLocked(false)
	}
	remove := l.awaitsRemoval
	l.mutex.Unlock()
	if remove {
		l.expire()
	}
}

// expire removes the box. The cause is noted first, since the removal stops the box as lockrun box rm.
func (l *lifecycle) expire() {
	l.mutex.Lock()
	l.stopCause = event.KilledAtTTL{}
	l.mutex.Unlock()
	l.effects.removeBox()
	l.quit(nil)
}
