// Package image is the store of OCI images.
package image

import (
	"errors"
	"io"
)

// Config is what an image says about how it is run.
type Config struct {
	Env, Entrypoint, Cmd []string
	User, WorkingDir     string
}

// Image is a stored image, whose layers stay until it is closed.
type Image struct {
	// ID is the digest of its configuration. [Open] takes it in place of a name.
	ID     string
	Config Config
	// Dir holds the layers. Layers are their directories, relative to it and short, from the top one
	// down. They are lower layers for an overlay mounted with userxattr, and there is at least one.
	Dir    string
	Layers []string
}

// Open returns a stored image, and pulls it first if need be. say is given lines for the user.
func Open(ref string, say func(string)) (*Image, error) { return nil, errors.ErrUnsupported }

// Close lets the image be removed.
func (i *Image) Close() {}

// ReadFile returns a regular file of the image, of at most limit bytes, or nil. Links resolve inside the image.
func (i *Image) ReadFile(path string, limit int64) []byte { return nil }

// Has reports whether the image has a path. Links resolve inside the image.
func (i *Image) Has(path string) bool { return false }

// Hold keeps the image, whatever becomes of its names, for as long as the directory holder exists.
func (i *Image) Hold(holder string) error { return errors.ErrUnsupported }

// Commit stores, under the name ref, the image baseID with one more layer, which is an uncompressed
// tar. With no baseID the layer is the whole image. It returns the new image's ID.
func Commit(ref, baseID string, layer io.Reader, config Config) (string, error) {
	return "", errors.ErrUnsupported
}
