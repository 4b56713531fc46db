package image

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/image/source"
)

// publish puts the image in the store under a name, and returns it open.
func (a *assembly) publish(configuration []byte, name nameRecord) (image *Image, err error) {
	description, err := source.Describe(configuration)
	if err != nil {
		return nil, err
	}
	name.ID = source.Digest(configuration)
	r := record{name.ID, description.Platform, description.Created, description.Config, a.layers, a.total.Diffs}
	if a.blobs[r.ID], err = a.spool(bytes.NewReader(configuration)); err != nil {
		return nil, err
	}
	if err := a.sync(); err != nil {
		return nil, err
	}
	err = a.store.locked(func() error {
		if err := a.moveToStore(r); err != nil {
			return err
		}
		if err := a.store.writeJSON(a.store.path(namesDir, keyOf(name.Name)), name); err != nil {
			return err
		}
		image, err = a.store.open(r.ID)
		return err
	})
	if err == nil {
		a.progress.finish()
		a.reportLosses()
	}
	return image, err
}

// sync writes the new parts to disk before any record refers to them.
func (a *assembly) sync() error {
	if slices.ContainsFunc(a.dirs, func(dir string) bool { return strings.HasPrefix(dir, a.dir) }) {
		return os.NewSyscallError("write the layers to disk", unix.Syncfs(int(a.lock.Fd())))
	}
	for _, path := range a.blobs {
		if err := syncPath(path); err != nil {
			return err
		}
	}
	return nil
}

func (a *assembly) moveToStore(r record) error {
	move := func(from, to string) error {
		if exists(to) {
			return nil
		}
		return os.Rename(from, to)
	}
	for id, path := range a.blobs {
		if err := move(path, a.store.path(blobsDir, hexOf(id))); err != nil {
			return err
		}
	}
	for i, dir := range a.dirs {
		if err := move(dir, a.store.path(layersDir, a.layers[i])); err != nil {
			return err
		}
	}
	// An undamaged record must not be replaced, since the image's users hold their locks on that file.
	path := a.store.path(recordsDir, hexOf(r.ID))
	if err := readJSON(path, &record{}); !errors.Is(err, errDamaged) && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := errors.Join(syncPath(a.store.path(blobsDir)), syncPath(a.store.path(layersDir))); err != nil {
		return err
	}
	return a.store.writeJSON(path, r)
}

func (a *assembly) reportLosses() {
	if n := a.total.LostOwners; n > 0 {
		a.events.Emit(event.ImageOwnersLost{Files: n})
	}
	if n := a.total.LostCapabilities; n > 0 {
		a.events.Emit(event.ImageCapabilitiesLost{Files: n, Store: string(a.store)})
	}
	if n := a.total.LostACLs; n > 0 {
		a.events.Emit(event.ImageACLsLost{Files: n, Store: string(a.store)})
	}
}
