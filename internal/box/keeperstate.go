package box

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"time"

	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/sandbox"
)

const (
	// settleLimit bounds a wait for commands to start or to be reported, which a sandbox can drag out.
	settleLimit = 2 * time.Second
	// trimDelay is how long after its last caller a keeper gives memory back.
	trimDelay = time.Second
)

// use keeps the box from being idle until done is called.
func (k *keeper) use() (done func()) {
	k.mutex.Lock()
	defer k.mutex.Unlock()
	k.users++
	k.cancelIdle()
	first := k.trimming == nil
	if first {
		k.trimming = time.AfterFunc(0, trimMemory)
	} else {
		k.trimming.Stop()
	}
	return func() {
		k.mutex.Lock()
		defer k.mutex.Unlock()
		if k.users--; k.users == 0 && k.sandbox != nil && k.brief {
			k.stopLocked(false)
		} else if k.users == 0 && k.sandbox != nil {
			k.cancelIdle = k.clock.After(k.limits.IdleTimeout, k.stopIfIdle)
		}
		if !first {
			k.trimming.Reset(trimDelay)
		}
	}
}

// enter returns the sandbox, for a caller that puts a process in it and then calls entered.
func (k *keeper) enter() (l *sandbox.Instance, entered func(), err error) {
	k.mutex.Lock()
	defer k.mutex.Unlock()
	for k.holds > 0 && !k.stopping {
		k.changed.Wait()
	}
	switch {
	case k.stopping:
		return nil, nil, k.box.isStopped()
	case k.paused:
		return nil, nil, k.box.isPaused()
	}
	k.starting++
	return k.sandbox, func() { k.count(&k.starting, -1) }, nil
}

// whenThawed does work once nothing has the box frozen, and delays a freeze meanwhile. On a box that stops first, it does none.
func (k *keeper) whenThawed(work func()) {
	k.mutex.Lock()
	for (k.paused || k.holds > 0) && !k.stopping {
		k.changed.Wait()
	}
	stopping := k.stopping
	k.starting++
	k.mutex.Unlock()
	defer k.count(&k.starting, -1)
	if !stopping {
		work()
	}
}

func (k *keeper) count(counter *int, change int) {
	k.mutex.Lock()
	defer k.mutex.Unlock()
	*counter += change
	k.changed.Broadcast()
}

// awaitZero is called with the mutex held, and lets go of it meanwhile.
func (k *keeper) awaitZero(counter *int) {
	deadline := time.Now().Add(settleLimit)
	defer time.AfterFunc(settleLimit, func() { k.count(counter, 0) }).Stop()
	for *counter > 0 && time.Now().Before(deadline) {
		k.changed.Wait()
	}
}

// refreeze makes a change to paused or holds, and freezes or thaws the sandbox to match.
func (k *keeper) refreeze(change, undo func()) error {
	k.freezing.Lock()
	defer k.freezing.Unlock()
	k.mutex.Lock()
	defer k.mutex.Unlock()
	defer k.changed.Broadcast()
	was := k.paused || k.holds > 0
	change()
	is := k.paused || k.holds > 0
	if is && !was {
		k.awaitZero(&k.starting)
	}
	var err error
	switch {
	case k.sandbox == nil:
		err = k.box.isStopped()
	case is && !was:
		if err = k.sandbox.Pause(); err == nil {
			k.clock.Pause()
		}
	case was && !is:
		if err = k.sandbox.Resume(); err == nil {
			k.resumeClock()
		}
	}
	if err != nil {
		undo()
	}
	return err
}

func (k *keeper) resumeClock() {
	if paused := k.clock.Resume(); !k.record.Expires.IsZero() {
		k.record.Expires = k.record.Expires.Add(paused)
		log(k.box.writeRecord(k.record))
	}
}

func (k *keeper) setPaused(paused bool) error {
	var was bool
	return k.refreeze(func() { was, k.paused = k.paused, paused }, func() { k.paused = was })
}

// hold keeps the box frozen until the caller hangs up.
func (k *keeper) hold(caller *conn) error {
	take, give := func() { k.holds++ }, func() { k.holds-- }
	if err := k.refreeze(take, give); err != nil {
		return err
	}
	caller.finish(nil, nil)
	_, _ = caller.receive()
	return k.refreeze(give, func() {})
}

// stay keeps a running box so, though it was started for a file verb.
func (k *keeper) stay() error {
	k.mutex.Lock()
	defer k.mutex.Unlock()
	switch k.brief = false; {
	case k.stopping:
		return k.box.isStopped()
	case k.paused:
		return k.box.isPaused()
	}
	return nil
}

func (k *keeper) stopAfter(wait func()) {
	wait()
	k.stop(false)
}

func (k *keeper) stopIfIdle() {
	k.mutex.Lock()
	if k.users == 0 {
		k.expiring = k.limits.OnIdle == policy.IdleRemove
		k.stopLocked(false)
	}
	expiring := k.expiring
	k.mutex.Unlock()
	if expiring {
		k.expire()
	}
}

// blame notes which verb of lockrun box is about to stop the sandbox. An earlier release's caller names none.
func (k *keeper) blame(verb string) {
	k.mutex.Lock()
	defer k.mutex.Unlock()
	if verb != "" {
		k.killer = cmp.Or(k.killer, "by lockrun box "+verb)
	}
}

// stop ends the sandbox, and the keeper too unless it has a --ttl to keep and is not told to quit.
func (k *keeper) stop(quit bool) {
	k.mutex.Lock()
	defer k.mutex.Unlock()
	k.stopLocked(quit)
}

func (k *keeper) stopLocked(quit bool) {
	if !k.stopping {
		k.stopping = true
		k.awaitZero(&k.starting) // they use descriptors that the sandbox is about to close
	}
	if k.sandbox != nil {
		k.sandbox.Blame(cmp.Or(k.killer, "when its box stopped"))
		log(k.sandbox.Stop())
		if k.paused || k.holds > 0 {
			k.resumeClock()
		}
		k.sandbox, k.paused = nil, false
		k.changed.Broadcast()
	}
	k.awaitZero(&k.commands) // each caller learns how its command ended
	k.awaitZero(&k.reporting)
	if quit || k.record.Expires.IsZero() && !k.expiring {
		_ = os.Remove(k.box.path(socketFile))
		os.Exit(0)
	}
}

// expire has another process remove the box: that takes the lock of callers who may be waiting for this one.
func (k *keeper) expire() {
	k.mutex.Lock()
	k.killer = "when its box reached its --ttl"
	k.mutex.Unlock()
	remover := &exec.Cmd{Path: "/proc/self/exe", Args: []string{"lockrun", "box", "rm", "--force", k.box.Name}, Stderr: os.Stderr}
	if err := remover.Run(); err != nil {
		log(fmt.Errorf("remove the expired box: %w", err))
	}
	k.stop(true)
}
