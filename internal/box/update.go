package box

import (
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/lockrun/lockrun/internal/box/boxdir"
	"github.com/lockrun/lockrun/internal/box/keeper"
	"github.com/lockrun/lockrun/internal/box/protocol"
	"github.com/lockrun/lockrun/internal/cli"
	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/sandbox"
	"github.com/lockrun/lockrun/internal/sandbox/store"
)

// update is a change to a box's policy.
type update struct {
	old, changed policy.Policy
	// pins are the box's pinned paths, with those of the new shares.
	pins map[string]string
	// newTTL is set if the --ttl is to count from now.
	newTTL bool
}

// Update applies the flags of `lockrun box update`. Shares change at the next start, and all else at once. If it fails, nothing has changed.
func (b *Box) Update(flags []cli.Flag, events event.Sink) error {
	if removed, err := b.removeIfExpired(); removed || err != nil {
		return errors.Join(err, protocol.NoSuchBoxError(b.Name))
	}
	return b.locked(func() error {
		u, err := b.planUpdate(flags)
		if err != nil {
			return err
		}
		// Otherwise all that the host has changed there since the box was made would be a conflict.
		if len(u.old.Cow) == 0 && len(u.changed.Cow) > 0 {
			if err := writeSince(b.filesDir()); err != nil {
				return err
			}
		}
		if err = b.updateRunning(u, events); isStopped(err) {
			return b.updateStopped(u, events)
		} else if err == nil && !u.changed.HasSharesOf(u.old) {
			events.Emit(event.SharesAwaitStart{Box: b.Name})
		}
		return err
	})
}

func (b *Box) planUpdate(flags []cli.Flag) (u update, err error) {
	r, p, err := b.dir.Read()
	if err != nil {
		return u, err
	}
	u = update{old: p, pins: r.Paths, newTTL: slices.ContainsFunc(flags, func(flag cli.Flag) bool { return flag.Name == "ttl" })}
	if u.changed, err = p.Updated(flags); err != nil || u.changed.HasSharesOf(p) {
		return u, err
	}
	if err := checkCowStays(r.Layers, p.Cow, u.changed.Cow); err != nil {
		return u, err
	}
	dir, err := filepath.EvalSymlinks(b.dir.Path)
	if err == nil {
		u.pins, err = r.Repin(p, u.changed, dir, r.Isolation)
	}
	return u, err
}

// checkCowStays refuses to take away a --cow share that the box has started with. Its changes, and those in every
// snapshot, are stored under its index, which another share would then get.
func checkCowStays(layers []store.Layer, old, changed []policy.Share) error {
	started := len(slices.DeleteFunc(slices.Clone(layers), func(l store.Layer) bool { return l.Host == "" }))
	for i, share := range old[:min(started, len(old))] {
		if i >= len(changed) || changed[i] != share {
			return fmt.Errorf("--cow %s cannot be removed or replaced, since the box and its snapshots keep their changes to it", share)
		}
	}
	return nil
}

func (b *Box) updateRunning(u update, events event.Sink) error {
	text, err := u.changed.TOML()
	if err != nil {
		return err
	}
	if status, err := b.status(); err != nil {
		return err
	} else if status.State == protocol.StateStopped { // an earlier release's keeper may be waiting for the --ttl
		return protocol.StoppedError(b.Name)
	}
	pins, _ := json.Marshal(u.pins) // it has only strings
	request := protocol.Fields{}.With(protocol.FieldPolicy, text).With(protocol.FieldPins, string(pins)).WithFlag(protocol.FieldNewTTL, u.newTTL)
	conn, _, err := b.open(protocol.VerbUpdate, request, events)
	if err == nil {
		conn.Close()
	}
	return err
}

func (b *Box) updateStopped(u update, events event.Sink) error {
	lock, err := b.quitKeeper("update")
	if err != nil {
		return err
	}
	defer lock.Close()
	err = b.writeUpdate(u)
	if r, _ := b.dir.ReadRecord(); !r.Expires.IsZero() {
		if err := keeper.SpawnForTTL(b.dir, lock); err != nil { // the next ls or gc still removes an expired box
			events.Emit(event.Failure{Err: fmt.Errorf("start a keeper for the --ttl of box %s: %w", b.Name, err)})
		}
	}
	return err
}

// writeUpdate is for a box that has no keeper.
func (b *Box) writeUpdate(u update) error {
	old, err := b.dir.ReadRecord()
	if err != nil {
		return err
	}
	if !u.changed.HasLimitsOf(u.old) || !slices.Equal(u.changed.Tmpfs, u.old.Tmpfs) {
		if err := sandbox.CheckLimits(u.changed, b.dir.Path, old.Isolation); err != nil {
			return err
		}
	}
	changed := old
	if changed.Paths = u.pins; u.newTTL {
		changed.Expires = boxdir.ExpiryAfter(u.changed.TTL)
	}
	return b.dir.Update(old, changed, u.changed)
}
