package image

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/image/layer"
	"github.com/lockrun/lockrun/internal/image/source"
	"github.com/lockrun/lockrun/internal/sys/safejson"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// maxStacked is how many layers fit in the options of one mount. An image with more is flattened.
const maxStacked = 128

// assembly adds one image to the store. The new parts stay in the scratch directory until
// all are checked and on disk, so the store never has part of a layer or of an image.
type assembly struct {
	*scratch
	// ctx ends the requests to a registry once any has failed.
	ctx      context.Context
	cancel   context.CancelCauseFunc
	events   event.Sink
	progress *progress
	// resumable puts each checked blob in the store at once, so that a broken pull need not fetch it again.
	resumable bool
	// alwaysRead checks the source's copy of a blob even if the store has one, so that a bad archive is always refused.
	alwaysRead bool

	layers []string
	// dirs has each layer's directory, in the store or still in scratch.
	dirs  []string
	total report
	// blobs has the path of each diff.
	blobs map[string]string
}

func newAssembly(events event.Sink) (*assembly, error) {
	w, err := newScratch()
	if err != nil {
		return nil, err
	}
	a := &assembly{scratch: w, events: events, blobs: map[string]string{}}
	a.ctx, a.cancel = context.WithCancelCause(context.Background())
	return a, nil
}

// finish removes what was not published, and adds a hint to the error if the disk is full.
func (a *assembly) finish(err *error) {
	a.cancel(nil)
	a.progress.finish()
	a.close()
	if errors.Is(*err, unix.ENOSPC) || errors.Is(*err, unix.EDQUOT) {
		*err = fmt.Errorf("%w; free some of the disk that holds %s, as with lockrun image prune", *err, a.store)
	}
}

// unpack makes the directories for an image's layers, or finds them in the store.
func (a *assembly) unpack(layers []source.Layer) error {
	var ids []string
	for _, l := range layers {
		ids = append(ids, hexOf(l.DiffID))
	}
	if err := a.pin(ids...); err != nil {
		return err
	}
	fetches := a.fetchAll(layers)
	defer fetches.stop()
	// Each layer gets its own directory if it can. Otherwise all are flattened into one.
	groups := [][]source.Layer{layers}
	if len(layers) > 1 && len(layers) <= maxStacked && layer.CanStack(a.dir) {
		groups = slices.Collect(slices.Chunk(layers, 1))
	}
	for _, group := range groups {
		var tars []layerTar
		for _, l := range group {
			path, err := fetches.wait(l)
			if err != nil {
				return err
			}
			tars = append(tars, layerTar{l.Name, l.DiffID, safejson.Name(path)})
		}
		if err := a.addDirectory(tars); err != nil {
			return err
		}
		a.progress.unpacked(len(group))
	}
	return nil
}

// layerName returns the key of a layer's directory. It includes the layers below, since what a tar unpacks to depends on them.
func (a *assembly) layerName(diffs []diff) string {
	text := fmt.Sprint(len(diffs))
	for _, d := range slices.Concat(a.total.Diffs, diffs) {
		text += " " + d.ID
	}
	return keyOf(text)
}

func (a *assembly) addDirectory(tars []layerTar) error {
	var r report
	for _, tar := range tars {
		r.Diffs = append(r.Diffs, diff{ID: tar.DiffID})
	}
	name := a.layerName(r.Diffs)
	if err := a.pin(name); err != nil {
		return err
	}
	dir := a.store.path(layersDir, name)
	err := readJSON(dir+layerReport, &r)
	if errors.Is(err, fs.ErrNotExist) {
		dir = fmt.Sprint(a.dir, "/layer-", len(a.dirs))
		r, err = a.makeDirectory(dir, tars)
	} else if err == nil {
		err = a.checkNewBlobs(tars)
	}
	if err != nil {
		return err
	}
	a.layers, a.dirs = append(a.layers, a.layerName(r.Diffs)), append(a.dirs, dir)
	a.total.Diffs = append(a.total.Diffs, r.Diffs...)
	a.total.LostOwners += r.LostOwners
	a.total.LostCapabilities += r.LostCapabilities
	a.total.LostACLs += r.LostACLs
	for i, d := range r.Diffs {
		if a.blobs[d.ID] == "" {
			a.blobs[d.ID] = string(tars[i].Path)
		}
		if a.resumable {
			if err := a.storeBlobNow(d.ID); err != nil {
				return err
			}
		}
	}
	return nil
}

func (a *assembly) makeDirectory(dir string, tars []layerTar) (r report, err error) {
	request := unpackRequest{Dir: safejson.Name(dir + layerFiles), Tars: tars, Limit: a.limit}
	for _, lower := range slices.Backward(a.dirs) {
		request.Lowers = append(request.Lowers, safejson.Name(lower+layerFiles))
	}
	if err := os.Mkdir(dir, 0o755); err != nil {
		return r, textfile.Plain(err)
	}
	// The worker shares the lock, so its files are not removed if it briefly outlives a killed lockrun.
	if r, err = unpackAsOwner(request, a.lock); err != nil {
		return r, err
	}
	encoded, err := json.Marshal(r)
	if err != nil {
		return r, err
	}
	return r, textfile.Plain(os.WriteFile(dir+layerReport, encoded, 0o600))
}

// checkNewBlobs checks blobs against their diff ids when the store has the layer already. Otherwise unpacking does that.
func (a *assembly) checkNewBlobs(tars []layerTar) error {
	for _, tar := range tars {
		if string(tar.Path) == a.store.path(blobsDir, hexOf(tar.DiffID)) {
			continue
		}
		found, err := readTar(string(tar.Path), a.limit, func(io.Reader) error { return nil })
		if err == nil {
			err = found.verify(tar.DiffID)
		}
		if err != nil {
			return fmt.Errorf("layer %.300s: %w", tar.Name, err)
		}
	}
	return nil
}

func (a *assembly) storeBlobNow(id string) error {
	if exists(a.store.path(blobsDir, hexOf(id))) {
		return nil
	}
	if err := syncPath(a.blobs[id]); err != nil {
		return err
	}
	// It is linked and not moved, since a layer that comes twice is read again from the scratch directory.
	_ = os.Link(a.blobs[id], a.store.path(blobsDir, hexOf(id)))
	return nil
}
