package box

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/lockrun/lockrun/internal/box/boxdir"
	"github.com/lockrun/lockrun/internal/box/snapshot"
	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/image"
	"github.com/lockrun/lockrun/internal/sandbox/store"
	"github.com/lockrun/lockrun/internal/sandbox/store/stack"
)

// ForkOptions say what forks begin with.
type ForkOptions struct {
	// From is the tag of a snapshot. Without one, the forks get the files as they are.
	From string
	// TTL, if set, replaces the policy's --ttl.
	TTL *time.Duration
}

// Fork makes and starts boxes with this one's policy and files. If any of them fails, none is left.
func (b *Box) Fork(names []string, options ForkOptions, events event.Sink) (forks []*Box, err error) {
	for i, name := range names {
		if slices.Contains(names[:i], name) {
			return nil, fmt.Errorf("the name %.100q is given twice", name)
		}
	}
	if err := makeRoomFor(names...); err != nil {
		return nil, err
	}
	lease := stack.Lease{Pool: stack.DefaultPool()}
	var origin blueprint
	drafts, err := newDrafts(names)
	if err == nil {
		err = b.locked(func() (err error) {
			if origin, err = b.blueprintOfFork(options); err != nil {
				return err
			}
			return b.fillForks(drafts, options.From, &origin.record, &lease)
		})
	}
	if err == nil {
		err = launchAll(drafts, origin, events)
	}
	origin.close()
	lease.Release()
	hasFailed := err != nil
	var inUse stack.Set
	if !hasFailed {
		inUse, _ = store.ReadStacks(drafts[0].filesDir()) // they all have the same
	}
	for _, d := range drafts {
		forks, err = append(forks, d.Box), errors.Join(err, d.finish(hasFailed))
	}
	b.release(lease.Others(inUse))
	if err = errors.Join(err, b.reclaim()); err != nil {
		return nil, err
	}
	return forks, nil
}

// blueprintOfFork reads all that a fork takes from a locked box. The blueprint must be closed, even after an error.
func (b *Box) blueprintOfFork(options ForkOptions) (origin blueprint, err error) {
	if origin.record, origin.policy, err = b.dir.Read(); err != nil {
		return origin, err
	}
	origin.record.Cgroups, origin.policy.Publish = nil, nil // the first box has the host's ports
	if options.TTL != nil {
		origin.policy.TTL = *options.TTL
	}
	if origin.environ, err = b.currentSecrets(); err == nil {
		err = origin.readProfile(b.dir.Entry(boxdir.SeccompFile))
	}
	if err == nil && origin.record.Image != "" {
		origin.image, err = image.Open(origin.record.Image, nil)
	}
	return origin, err
}

// fillForks makes the files of new boxes, whose record is r.
func (b *Box) fillForks(forks []*draft, tag string, r *boxdir.Record, lease *stack.Lease) error {
	var dests []string
	for _, fork := range forks {
		dests = append(dests, fork.filesDir())
	}
	saved := b.snapshotDir(tag)
	switch {
	case tag != "":
		if err := b.checkSnapshot(tag); err != nil {
			return err
		}
	case b.sharesLayers(*r):
		saved = unfinishedPath(b.dir.Path)
		defer func() { _ = b.discard(saved) }() // gc removes what is left
		if err := b.saveFiles(saved, *r, lease); err != nil {
			return err
		}
	default:
		err := b.whileFrozen(func() error { return snapshot.Copy(b.filesDir(), dests[0]) })
		for _, dest := range dests[1:] {
			if err == nil {
				err = snapshot.Copy(dests[0], dest)
			}
		}
		return err
	}
	hasLayers, err := leaseLayersOf(saved, lease)
	if err != nil {
		return err
	}
	if hasLayers {
		r.Version = boxdir.LayeredVersion
	}
	return snapshot.RestoreForks(saved, dests)
}

// launchAll starts several boxes at a time. Their notices would all be the same, so only the first one's are printed.
func launchAll(drafts []*draft, origin blueprint, events event.Sink) (failure error) {
	var mutex sync.Mutex
	var running sync.WaitGroup
	turns := make(chan struct{}, 2*runtime.NumCPU())
	for _, d := range drafts {
		turns <- struct{}{}
		mutex.Lock()
		hasFailed := failure != nil
		mutex.Unlock()
		if hasFailed {
			break
		}
		heard := events
		running.Go(func() {
			err := d.launch(origin, heard)
			mutex.Lock()
			failure = cmp.Or(failure, err)
			mutex.Unlock()
			<-turns
		})
		events = nil
	}
	running.Wait()
	return failure
}
