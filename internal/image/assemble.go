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

// maxStacked layers fit in one mount's options. An image with more is flattened.
const maxStacked = 128

// assembly is an image on its way into the store. Its new parts stay in the scratch directory until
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
	// rereads checks the source's copy of a blob even if the store has one, so that a bad archive never passes for good.
	rereads bool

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

// end removes what was not published, and words the error that the work ended with.
func (a *assembly) end(err *error) {
	a.cancel(nil)
	a.progress.end()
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
	// One directory takes all the layers, or each takes one.
	groups := [][]source.Layer{layers}
	if len(layers) > 1 && len(layers) <= maxStacked && layer.CanStack(a.dir) {
		groups = slices.Collect(slices.Chunk(layers, 1))
	}
	for _, group := range groups {
		var tars []spooled
		for _, l := range group {
			path, err := fetches.wait(l)
			if err != nil {
				return err
			}
			tars = append(tars, spooled{l.Name, l.DiffID, safejson.Name(path)})
		}
		if err := a.addDirectory(tars); err != nil {
			return err
		}
		a.progress.unpacked(len(group))
	}
	return nil
}

// layerName covers the layers below too, since what a tar unpacks to depends on them.
func (a *assembly) layerName(diffs []diff) string {
	text := fmt.Sprint(len(diffs))
	for _, d := range slices.Concat(a.total.Diffs, diffs) {
		text += " " + d.ID
	}
	return keyOf(text)
}

func (a *assembly) addDirectory(tars []spooled) error {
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
			if err := a.keepEarly(d.ID); err != nil {
				return err
			}
		}
	}
	return nil
}

func (a *assembly) makeDirectory(dir string, tars []spooled) (r report, err error) {
	request := unpacking{Dir: safejson.Name(dir + layerFiles), Tars: tars, Limit: a.limit}
	for _, lower := range slices.Backward(a.dirs) {
		request.Lowers = append(request.Lowers, safejson.Name(lower+layerFiles))
	}
	if err := os.Mkdir(dir, 0o755); err != nil {
		return r, textfile.Plain(err)
	}
	// With the lock, a worker that outlives a killed lockrun for a moment is not swept from under.
	if r, err = unpackAsOwner(request, a.lock); err != nil {
		return r, err
	}
	encoded, err := json.Marshal(r)
	if err != nil {
		return r, err
	}
	return r, textfile.Plain(os.WriteFile(dir+layerReport, encoded, 0o600))
}

// checkNewBlobs stands in for unpacking, which is what otherwise checks a blob against its diff id.
func (a *assembly) checkNewBlobs(tars []spooled) error {
	for _, tar := range tars {
		if string(tar.Path) == a.store.path(blobsDir, hexOf(tar.DiffID)) {
			continue
		}
		found, err := readTar(string(tar.Path), a.limit, func(io.Reader) error { return nil })
		if err == nil {
			err = found.mustBe(tar.DiffID)
		}
		if err != nil {
			return fmt.Errorf("layer %.300s: %w", tar.Name, err)
		}
	}
	return nil
}

func (a *assembly) keepEarly(id string) error {
	if exists(a.store.path(blobsDir, hexOf(id))) {
		return nil
	}
	if err := syncPath(a.blobs[id]); err != nil {
		return err
	}
	// It is linked, since a layer that comes twice is read from scratch again.
	_ = os.Link(a.blobs[id], a.store.path(blobsDir, hexOf(id)))
	return nil
}
