package keeper

import (
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lockrun/lockrun/internal/box/protocol"
	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/policy"
)

// testBox is a lifecycle that lists its effects. The tests run on synctest's clock, so they take no real time.
type testBox struct {
	*lifecycle
	t           *testing.T
	happened    []string
	cause       event.Event
	savedExpiry time.Time
	freezeError error
	traffic     time.Time
}

func (b *testBox) note(effect string) { b.happened = append(b.happened, effect) }

func (b *testBox) freeze() error                 { b.note("freeze"); return b.freezeError }
func (b *testBox) thaw() error                   { b.note("thaw"); return nil }
func (b *testBox) stopSandbox(cause event.Event) { b.note("stop"); b.cause = cause }
func (b *testBox) saveExpiry(at time.Time)       { b.savedExpiry = at }
func (b *testBox) lastTraffic() time.Time        { return b.traffic }
func (b *testBox) removeBox()                    { b.note("remove") }
func (b *testBox) exit()                         { b.note("exit") }

func withBox(t *testing.T, p policy.Policy, test func(b *testBox)) {
	synctest.Test(t, func(t *testing.T) {
		var expires time.Time
		if p.TTL > 0 {
			expires = time.Now().Add(p.TTL)
		}
		b := &testBox{t: t}
		b.lifecycle = newLifecycle("lab", p, expires, b)
		b.startTimers()
		test(b)
	})
}

// expect checks the state, and the effects since the last call.
func (b *testBox) expect(want protocol.State, effects ...string) {
	b.t.Helper()
	synctest.Wait()
	if state, _ := b.state(); state != want || !slices.Equal(b.happened, effects) {
		b.t.Fatalf("the box is %s after %q; want %s after %q", state, b.happened, want, effects)
	}
	b.happened = nil
}

func (b *testBox) must(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}

func (b *testBox) expectRefusal(want error) {
	b.t.Helper()
	if _, err := b.admit(); err == nil || protocol.CodeOf(err) != protocol.CodeOf(want) {
		b.t.Fatalf("a command got %v; want %v", err, want)
	}
}

func TestPauseRefusesCommandsUntilResume(t *testing.T) {
	withBox(t, policy.Policy{}, func(b *testBox) {
		b.must(b.setPaused(true))
		b.must(b.setPaused(true))
		b.expect(protocol.StatePaused, "freeze")
		b.expectRefusal(protocol.PausedError("lab"))
		b.must(b.setPaused(false))
		b.expect(protocol.StateRunning, "thaw")
		_, err := b.admit()
		b.must(err)
	})
}

func TestFailedFreezeLeavesTheBoxRunning(t *testing.T) {
	withBox(t, policy.Policy{}, func(b *testBox) {
		b.freezeError = errors.New("no freezer")
		if _, err := b.hold(); !errors.Is(err, b.freezeError) || !errors.Is(b.setPaused(true), b.freezeError) {
			b.t.Fatal("the failure was not reported")
		}
		b.expect(protocol.StateRunning, "freeze", "freeze")
		_, err := b.admit()
		b.must(err)
	})
}

func TestHoldMakesCommandsWait(t *testing.T) {
	withBox(t, policy.Policy{}, func(b *testBox) {
		releaseFirst, err := b.hold()
		b.must(err)
		releaseSecond, err := b.hold()
		b.must(err)
		go func() {
			if _, err := b.admit(); err == nil {
				b.note("admitted")
			}
		}()
		b.must(releaseFirst())
		b.expect(protocol.StateRunning, "freeze")
		b.must(releaseSecond())
		b.expect(protocol.StateRunning, "thaw", "admitted")
	})
}

func TestReleasingAHoldKeepsAPause(t *testing.T) {
	withBox(t, policy.Policy{}, func(b *testBox) {
		release, err := b.hold()
		b.must(err)
		b.must(b.setPaused(true))
		b.must(release())
		b.expect(protocol.StatePaused, "freeze")
	})
}

func TestFreezeWaitsForAStartingCommandButNotForEver(t *testing.T) {
	withBox(t, policy.Policy{}, func(b *testBox) {
		_, err := b.admit()
		b.must(err)
		go func() { _ = b.setPaused(true) }()
		time.Sleep(maxWait - 1)
		b.expect(protocol.StatePaused)
		time.Sleep(time.Nanosecond)
		b.expect(protocol.StatePaused, "freeze")
	})
}

func TestStopWaitsUntilCallersKnowHowTheirCommandsEnded(t *testing.T) {
	withBox(t, policy.Policy{}, func(b *testBox) {
		b.commandBegins()
		go b.stop(event.KilledByVerb{Verb: "stop"})
		b.expect(protocol.StateStopped, "stop")
		if b.cause != (event.KilledByVerb{Verb: "stop"}) {
			b.t.Fatalf("the cause is %v", b.cause)
		}
		b.expectRefusal(protocol.StoppedError("lab"))
		b.commandEnds(func() { b.expect(protocol.StateStopped) })
		b.expect(protocol.StateStopped, "exit")
	})
}

func TestIdleTimeoutCountsFromTheLastUse(t *testing.T) {
	withBox(t, policy.Policy{IdleTimeout: time.Minute}, func(b *testBox) {
		done := b.use()
		time.Sleep(time.Hour)
		done()
		time.Sleep(time.Minute - 1)
		b.expect(protocol.StateRunning)
		time.Sleep(time.Nanosecond)
		b.expect(protocol.StateStopped, "stop", "exit")
	})
}

func TestIdleBoxIsRemovedIfAsked(t *testing.T) {
	withBox(t, policy.Policy{IdleTimeout: time.Minute, OnIdle: policy.IdleRemove}, func(b *testBox) {
		time.Sleep(time.Minute)
		b.expect(protocol.StateStopped, "stop", "remove", "exit")
	})
}

func TestKeeperOfAStoppedBoxStaysForItsTTL(t *testing.T) {
	withBox(t, policy.Policy{TTL: time.Hour}, func(b *testBox) {
		b.stop(nil)
		b.expect(protocol.StateStopped, "stop")
		time.Sleep(time.Hour)
		b.expect(protocol.StateStopped, "remove", "exit")
	})
}

func TestPauseDefersTheTTL(t *testing.T) {
	withBox(t, policy.Policy{TTL: time.Hour}, func(b *testBox) {
		b.must(b.setPaused(true))
		time.Sleep(2 * time.Hour)
		b.must(b.setPaused(false))
		b.expect(protocol.StateRunning, "freeze", "thaw")
		if left := time.Until(b.savedExpiry); left != time.Hour {
			b.t.Fatalf("the saved expiry leaves %v", left)
		}
		time.Sleep(time.Hour)
		b.expect(protocol.StateStopped, "remove", "stop", "exit")
		if b.cause != (event.KilledAtTTL{}) {
			b.t.Fatalf("the cause is %v", b.cause)
		}
	})
}

func TestTemporaryBoxStopsAfterItsLastUse(t *testing.T) {
	withBox(t, policy.Policy{}, func(b *testBox) {
		first, second := b.use(), b.use()
		b.markTemporary(true)
		first()
		b.expect(protocol.StateRunning)
		second()
		b.expect(protocol.StateStopped, "stop", "exit")
	})
}

func TestStartKeepsATemporaryBoxRunning(t *testing.T) {
	withBox(t, policy.Policy{}, func(b *testBox) {
		done := b.use()
		b.markTemporary(true)
		b.must(b.keepRunning())
		done()
		b.expect(protocol.StateRunning)
	})
}

func (b *testBox) mustUpdate(p policy.Policy) {
	b.t.Helper()
	defer b.use()()
	b.must(b.update(p, true, func(time.Time) error { return nil }))
}

func TestTrafficPutsOffTheIdleTimeout(t *testing.T) {
	withBox(t, policy.Policy{IdleTimeout: time.Minute}, func(b *testBox) {
		time.Sleep(50 * time.Second)
		b.mutex.Lock()
		b.traffic = time.Now()
		b.mutex.Unlock()
		time.Sleep(59 * time.Second)
		b.expect(protocol.StateRunning)
		time.Sleep(2 * time.Second)
		b.expect(protocol.StateStopped, "stop", "exit")
	})
}

func TestAnUpdateReplacesTheLifetimesUnlessItFails(t *testing.T) {
	withBox(t, policy.Policy{IdleTimeout: time.Minute, TTL: time.Minute}, func(b *testBox) {
		b.mustUpdate(policy.Policy{TTL: time.Hour})
		if b.update(policy.Policy{TTL: time.Second}, true, func(time.Time) error { return errors.New("the disk is full") }) == nil {
			t.Error("the update did not fail")
		}
		time.Sleep(59 * time.Minute)
		b.expect(protocol.StateRunning)
		time.Sleep(2 * time.Minute)
		b.expect(protocol.StateStopped, "remove", "stop", "exit")
	})
}

func TestATTLThatIsSetDuringAPauseCountsFromItsEnd(t *testing.T) {
	withBox(t, policy.Policy{}, func(b *testBox) {
		b.must(b.setPaused(true))
		time.Sleep(time.Hour)
		b.mustUpdate(policy.Policy{TTL: time.Minute})
		time.Sleep(time.Hour)
		b.must(b.setPaused(false))
		if left := time.Until(b.savedExpiry); left != time.Minute {
			t.Errorf("the stored expiry is %v away", left)
		}
		time.Sleep(59 * time.Second)
		b.expect(protocol.StateRunning, "freeze", "thaw")
		time.Sleep(2 * time.Second)
		b.expect(protocol.StateStopped, "remove", "stop", "exit")
	})
}
