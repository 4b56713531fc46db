// Package image is the store of OCI images.
//
// [Pull], [Import] and [Commit] each run an assembly (assemble.go). It fetches the layers into a scratch directory,
// unpacks them with package layer, and then moves the result into the store (publish.go).
// [Open] returns a stored image's layers, for an overlay.
package image

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/image/layer"
	"github.com/lockrun/lockrun/internal/image/reference"
	"github.com/lockrun/lockrun/internal/image/source"
	"github.com/lockrun/lockrun/internal/sys/asowner"
	"github.com/lockrun/lockrun/internal/sys/safejson"
)

// ShortID is how many digits of an ID are shown, and the fewest that are accepted in its place.
const ShortID = 12

// Config is what an image says about how it is run.
type Config = source.Config

// Image is a stored image, whose layers stay until it is closed.
type Image struct {
	// ID is the digest of its configuration. [Open] takes it in place of a name.
	ID     string
	Config Config
	// Dir holds the layers. Layers are their directories, relative to it and short, from the top one
	// down. They are lower layers for an overlay mounted with userxattr, and there is at least one.
	Dir    string
	Layers []string

	store  store
	record record
	lock   *os.File
}

// Open returns a stored image, and pulls it first if need be.
func Open(ref string, events event.Sink) (*Image, error) {
	image, err := openStored(ref)
	if errors.Is(err, ErrNotStored) && !isWholeID(ref) {
		image, err = pullIfMissing(ref, events)
	}
	if err != nil {
		return nil, fmt.Errorf("image %.300s: %w", ref, err)
	}
	if has := image.record.Platform; !source.Host().Runs(has) {
		events.Emit(event.ImageForOtherPlatform{Name: ref, Platform: has.String(), Host: source.Host().String()})
	}
	return image, nil
}

func openStored(ref string) (*Image, error) {
	s, err := findStore()
	if err != nil {
		return nil, err
	}
	// The name may move to another image, and the old one go, between the two steps.
	for gone := ""; ; {
		found, err := s.lookUp(ref)
		if err != nil {
			return nil, err
		}
		image, err := s.open(found.ID)
		if !errors.Is(err, ErrNotStored) || found.ID == gone {
			return image, err
		}
		gone = found.ID
	}
}

func isWholeID(ref string) bool { return reference.IsDigest("sha256:" + hexOf(ref)) }

// lookUp takes a name, an ID, or the start of one. For an ID, the result's Name is empty.
func (s store) lookUp(ref string) (found nameRecord, err error) {
	if isWholeID(ref) {
		return nameRecord{ID: "sha256:" + hexOf(ref)}, nil
	}
	name, err := reference.Parse(ref)
	if err != nil {
		return found, err
	}
	switch err := readJSON(s.path(namesDir, keyOf(name.String())), &found); {
	case !errors.Is(err, fs.ErrNotExist):
		return found, err
	case name.Digest != "":
		names, _, _ := readAll[nameRecord](s, namesDir)
		for _, other := range names {
			if other.Digest == name.Digest {
				return nameRecord{ID: other.ID}, nil
			}
		}
	case len(hexOf(ref)) >= ShortID && reference.IsHex(hexOf(ref)):
		records, _ := os.ReadDir(s.path(recordsDir))
		records = slices.DeleteFunc(records, func(entry os.DirEntry) bool { return !strings.HasPrefix(entry.Name(), hexOf(ref)) })
		if len(records) > 1 {
			return found, errors.New("several IDs start with it")
		} else if len(records) == 1 {
			return nameRecord{ID: "sha256:" + records[0].Name()}, nil
		}
	}
	return found, ErrNotStored
}

func (s store) open(id string) (*Image, error) {
	lock, err := openLocked(s.path(recordsDir, hexOf(id)), unix.LOCK_SH)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, ErrNotStored
	} else if err != nil {
		return nil, err
	}
	i := &Image{ID: id, Dir: s.path(layersDir), store: s, lock: lock}
	var stat unix.Stat_t
	if err = unix.Fstat(int(lock.Fd()), &stat); err == nil && stat.Nlink == 0 {
		err = ErrNotStored // it was removed while this waited for the lock
	}
	if err == nil {
		err = decode(lock, &i.record)
	}
	if err != nil {
		lock.Close()
		return nil, err
	}
	i.Config = i.record.Config
	for _, name := range slices.Backward(i.record.Layers) {
		i.Layers = append(i.Layers, name+layerFiles)
	}
	return i, nil
}

// Close lets the image be removed.
func (i *Image) Close() {
	if i != nil {
		i.lock.Close()
	}
}

// readRequest asks for a file's content or, if Limit is negative, for its path with the links resolved.
type readRequest struct {
	Layers []safejson.Name
	Path   safejson.Name
	Limit  int64
}

func readFromLayers(q readRequest, _ []*os.File) ([]byte, error) {
	if q.Limit < 0 {
		real, err := stackOf(q.Layers).Resolve(string(q.Path))
		return []byte(real), err
	}
	return stackOf(q.Layers).ReadFile(string(q.Path), q.Limit)
}

func stackOf(dirs []safejson.Name) (stack layer.Stack) {
	for _, dir := range dirs {
		stack = append(stack, string(dir))
	}
	return stack
}

var readAsOwner = asowner.Job("image-read", readFromLayers)

func (i *Image) readFromLayers(path string, limit int64) ([]byte, error) {
	q := readRequest{Path: safejson.Name(path), Limit: limit}
	for _, dir := range i.Layers {
		q.Layers = append(q.Layers, safejson.Name(i.Dir+"/"+dir))
	}
	content, err := readFromLayers(q, nil)
	if errors.Is(err, unix.EACCES) {
		return readAsOwner(q)
	}
	return content, err
}

// ReadFile returns a regular file of the image, of at most limit bytes, or nil. Links resolve inside the image.
func (i *Image) ReadFile(path string, limit int64) []byte {
	content, err := i.readFromLayers(path, limit)
	if err != nil {
		return nil
	}
	return content
}

// Resolve returns a path in the image with its links resolved, or "" if it leads nowhere.
func (i *Image) Resolve(path string) string {
	real, err := i.readFromLayers(path, -1)
	if err != nil {
		return ""
	}
	return string(real)
}

// hold keeps an image in the store for as long as the directory Holder exists.
type hold struct {
	ID     string        `json:"id"`
	Holder safejson.Name `json:"holder"`
}

// Hold keeps the image, even if its names are removed, for as long as the directory holder exists.
func (i *Image) Hold(holder string) error {
	holder, err := filepath.Abs(holder)
	if err != nil {
		return err
	}
	// A holder inside the data directory is recorded relative to it, so that the data directory can be moved.
	holder = strings.TrimPrefix(holder, filepath.Dir(string(i.store))+"/")
	return i.store.locked(func() error {
		return i.store.writeJSON(i.store.path(holdsDir, keyOf(i.ID+holder)), hold{i.ID, safejson.Name(holder)})
	})
}

func (s store) isActive(h hold) bool {
	if filepath.IsAbs(string(h.Holder)) {
		return exists(string(h.Holder))
	}
	return exists(filepath.Join(filepath.Dir(string(s)), string(h.Holder)))
}
