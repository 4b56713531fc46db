package image

import (
	"context"
	"fmt"
	"io"
	"sync"

	"github.com/lockrun/lockrun/internal/image/layer"
	"github.com/lockrun/lockrun/internal/image/source"
)

const parallelFetches = 3

// fetches downloads or copies the blobs that the store lacks, lowest first, while the earlier ones are unpacked.
type fetches struct {
	byDiffID map[string]*fetch
	ctx      context.Context
	cancel   context.CancelCauseFunc
	workers  sync.WaitGroup
}

type fetch struct {
	source.Layer
	path string
	done chan struct{}
}

func (a *assembly) fetchAll(layers []source.Layer) *fetches {
	f := &fetches{byDiffID: map[string]*fetch{}, ctx: a.ctx, cancel: a.cancel}
	queue := make(chan *fetch, len(layers))
	defer close(queue)
	var size int64
	for _, l := range layers {
		if f.byDiffID[l.DiffID] != nil {
			continue
		}
		one := &fetch{l, a.store.path(blobsDir, hexOf(l.DiffID)), make(chan struct{})}
		f.byDiffID[l.DiffID] = one
		switch {
		case l.DiffID != "" && !a.alwaysRead && exists(one.path):
			close(one.done)
		case l.Size > a.limit:
			f.cancel(fmt.Errorf("layer %.300s: %w", l.Name, layer.TooLarge(a.limit)))
		default:
			size += l.Size
			queue <- one
		}
	}
	a.progress.begin(len(layers), size)
	for range parallelFetches {
		f.workers.Go(func() {
			for one := range queue {
				if f.ctx.Err() != nil {
					return
				}
				if err := a.fetch(one); err != nil {
					f.cancel(fmt.Errorf("layer %.300s: %w", one.Name, err))
					return
				}
				close(one.done)
			}
		})
	}
	return f
}

func (a *assembly) fetch(one *fetch) error {
	stream, err := one.Open()
	if err != nil {
		return err
	}
	defer func() { _ = stream.Close() }()
	one.path, err = a.spool(io.TeeReader(stream, a.progress))
	return err
}

// wait returns the path of a layer's blob, or the first failure of any.
func (f *fetches) wait(l source.Layer) (string, error) {
	one := f.byDiffID[l.DiffID]
	select {
	case <-one.done:
		return one.path, nil
	case <-f.ctx.Done():
		return "", context.Cause(f.ctx)
	}
}

func (f *fetches) stop() {
	f.cancel(nil)
	f.workers.Wait()
}
