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
	r, p, err := b.dir.Read()
	if err != nil {
		return nil, err
	}
	secrets, err := b.currentSecrets()
	if err != nil {
		return nil, err
	}
	if r.Image != "" {
		opened, err := image.Open(r.Image, events)
		if err != nil {
			return nil, err
		}
		defer opened.Close()
	}
	r.Cgroups, p.Publish = nil, nil // the first box has the host's ports
	if options.TTL != nil {
		p.TTL = *options.TTL
	}
	origin := blueprint{record: r, policy: p, profile: b.dir.Entry(boxdir.SeccompFile), environ: secrets}

	lease := stack.Lease{Pool: stack.DefaultPool()}
	drafts, err := newDrafts(names)
	if err == nil {
		err = b.locked(func() error { return b.fillForks(drafts, options.From, &origin.record, &lease) })
	}
	if err == nil {
		err = launchAll(drafts, origin, events)
	}
	lease.Release()
	hasFailed := err != nil
	for _, d := range drafts {
		if forks = append(forks, d.Box); hasFailed {
			d.release(lease.IDs)
		}
		err = errors.Join(err, d.finish(hasFailed))
	}
	if err != nil {
		return nil, err
	}
	return forks, nil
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

// launchAll starts several boxes at a time, since a start mostly waits. They would all say the same, so only the first is heard.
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
