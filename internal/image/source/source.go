// Package source reads the formats in which images are distributed: manifests, indexes, OCI layouts and Docker's archives.
package source

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"slices"
	"strings"

	"github.com/lockrun/lockrun/internal/image/reference"
)

// Limits on an image's manifests and configuration.
const (
	MaxDocument = 8 << 20
	MaxLayers   = 1000
	maxNesting  = 4
)

// Media types.
const (
	OCIIndex       = "application/vnd.oci.image.index.v1+json"
	OCIManifest    = "application/vnd.oci.image.manifest.v1+json"
	OCIConfig      = "application/vnd.oci.image.config.v1+json"
	OCILayer       = "application/vnd.oci.image.layer.v1.tar"
	DockerIndex    = "application/vnd.docker.distribution.manifest.list.v2+json"
	DockerManifest = "application/vnd.docker.distribution.manifest.v2+json"
	dockerConfig   = "application/vnd.docker.container.image.v1+json"
)

// ErrNotFound is wrapped by the error for a manifest or a blob that a registry or an archive lacks.
var ErrNotFound = errors.New("it was not found")

// Descriptor points to a blob.
type Descriptor struct {
	MediaType   string            `json:"mediaType"`
	Digest      string            `json:"digest"`
	Size        int64             `json:"size"`
	Platform    *Platform         `json:"platform,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
	// URLs are set for a foreign layer, which its registry need not have.
	URLs []string `json:"urls,omitempty"`
}

// Manifest is an image's manifest, or an index of them.
type Manifest struct {
	SchemaVersion int          `json:"schemaVersion"`
	MediaType     string       `json:"mediaType"`
	Manifests     []Descriptor `json:"manifests,omitzero"`
	Config        *Descriptor  `json:"config,omitempty"`
	Layers        []Descriptor `json:"layers,omitzero"`
}

// Config is what an image says about how it is run.
type Config struct {
	Env, Entrypoint, Cmd []string
	User, WorkingDir     string
}

// Description is the part of an image's configuration that lockrun reads.
type Description struct {
	Platform
	Created string `json:"created"`
	Config  Config `json:"config"`
	RootFS  struct {
		DiffIDs []string `json:"diff_ids"`
	} `json:"rootfs"`
}

// Layer is a tar that may be compressed.
type Layer struct {
	// Name is for messages. DiffID, the digest of the uncompressed tar, is "" for a new layer.
	Name, DiffID string
	Size         int64
	// Open's reader fails at its end if the blob's own digest is wrong.
	Open func() (io.ReadCloser, error)
}

// Image is an image somewhere other than in the store.
type Image struct {
	Configuration []byte
	Layers        []Layer
}

// Blobs is a registry's repository, or a layout.
type Blobs interface {
	OpenManifest(digest string) (io.ReadCloser, error)
	OpenBlob(digest string) (io.ReadCloser, error)
}

// Resolve follows a manifest or an index to the image for a platform.
func Resolve(blobs Blobs, document []byte, platform Platform) (*Image, error) {
	for range maxNesting {
		var manifest Manifest
		if err := json.Unmarshal(document, &manifest); err != nil {
			return nil, fmt.Errorf("the manifest is malformed: %w", err)
		}
		switch {
		case manifest.SchemaVersion == 1:
			return nil, errors.New("the manifest is of Docker's retired schema 1; push the image again with a current tool")
		case manifest.Config != nil && manifest.Manifests == nil:
			return imageOf(blobs, manifest)
		case manifest.Config != nil || len(manifest.Manifests) == 0:
			return nil, errors.New("the manifest is neither an image nor an index of images")
		}
		chosen, err := platform.choose(manifest.Manifests)
		if err == nil {
			document, err = readDocument("manifest", chosen, blobs.OpenManifest)
		}
		if err != nil {
			return nil, err
		}
	}
	return nil, fmt.Errorf("indexes are nested past the limit of %d", maxNesting-1)
}

func imageOf(blobs Blobs, manifest Manifest) (*Image, error) {
	if !slices.Contains([]string{OCIConfig, dockerConfig, "application/octet-stream", ""}, manifest.Config.MediaType) {
		return nil, fmt.Errorf("it is not a container image, but %.100q", manifest.Config.MediaType)
	}
	configuration, err := readDocument("configuration", *manifest.Config, blobs.OpenBlob)
	if err != nil {
		return nil, err
	}
	var layers []Layer
	for _, d := range manifest.Layers {
		if err := d.check(); err != nil {
			return nil, fmt.Errorf("layer %w", err)
		}
		if strings.HasSuffix(d.MediaType, "+encrypted") {
			return nil, fmt.Errorf("layer %s is encrypted", d.Digest)
		}
		layers = append(layers, Layer{Name: d.Digest, Size: d.Size, Open: func() (io.ReadCloser, error) { return d.open(blobs.OpenBlob) }})
	}
	return newImage(configuration, layers)
}

func newImage(configuration []byte, layers []Layer) (*Image, error) {
	description, err := Describe(configuration)
	if err != nil {
		return nil, err
	}
	if len(description.RootFS.DiffIDs) != len(layers) {
		return nil, fmt.Errorf("the manifest has %d layers, and the configuration %d", len(layers), len(description.RootFS.DiffIDs))
	}
	for i, id := range description.RootFS.DiffIDs {
		layers[i].DiffID = id
	}
	return &Image{configuration, layers}, nil
}

// Describe reads and checks an image's configuration.
func Describe(configuration []byte) (d Description, err error) {
	switch err := json.Unmarshal(configuration, &d); {
	case err != nil:
		return d, fmt.Errorf("the configuration is malformed: %w", err)
	case d.OS != "" && d.OS != "linux":
		return d, fmt.Errorf("it is an image for %.100q, not Linux", d.OS)
	case len(d.RootFS.DiffIDs) > MaxLayers:
		return d, fmt.Errorf("it has more layers than the limit of %d", MaxLayers)
	}
	for _, id := range d.RootFS.DiffIDs {
		if !reference.IsDigest(id) {
			return d, fmt.Errorf("the diff id %.150q is not a SHA-256 digest", id)
		}
	}
	return d, nil
}

func (d Descriptor) check() error {
	if !reference.IsDigest(d.Digest) {
		return fmt.Errorf("%.150q is not a SHA-256 digest", d.Digest)
	}
	if d.Size < 0 {
		return fmt.Errorf("%s has a negative size", d.Digest)
	}
	return nil
}

func (d Descriptor) open(open func(string) (io.ReadCloser, error)) (io.ReadCloser, error) {
	stream, err := open(d.Digest)
	if err != nil {
		return nil, d.explainAbsence(err)
	}
	return &verifier{ReadCloser: stream, want: d, hash: sha256.New()}, nil
}

// explainAbsence words the error for a foreign layer. Fetching one would let an image make lockrun call any host.
func (d Descriptor) explainAbsence(err error) error {
	if len(d.URLs) > 0 && (errors.Is(err, ErrNotFound) || errors.Is(err, fs.ErrNotExist)) {
		return fmt.Errorf("it is a foreign layer, which is kept at %.200q and not with the image; lockrun does not fetch those", d.URLs[0])
	}
	return err
}

func readDocument(kind string, d Descriptor, open func(string) (io.ReadCloser, error)) (document []byte, err error) {
	if err := d.check(); err != nil {
		return nil, fmt.Errorf("%s %w", kind, err)
	}
	if document, err = ReadDocument(d.open(open)); err != nil {
		return nil, fmt.Errorf("%s %s: %w", kind, d.Digest, err)
	}
	return document, nil
}

// ReadDocument reads and closes a manifest or a configuration, given the results of opening it.
func ReadDocument(stream io.ReadCloser, err error) ([]byte, error) {
	if err != nil {
		return nil, err
	}
	defer func() { _ = stream.Close() }()
	document, err := io.ReadAll(io.LimitReader(stream, MaxDocument+1))
	if len(document) > MaxDocument {
		return nil, fmt.Errorf("it is larger than the limit of %d MiB", MaxDocument>>20)
	}
	return document, err
}

// Digest returns the digest of some bytes.
func Digest(content []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(content)) }

// Sum returns the digest of what a SHA-256 hash has been given.
func Sum(h hash.Hash) string { return fmt.Sprintf("sha256:%x", h.Sum(nil)) }

type verifier struct {
	io.ReadCloser
	want Descriptor
	hash hash.Hash
	size int64
}

func (v *verifier) Read(buffer []byte) (int, error) {
	n, err := v.ReadCloser.Read(buffer)
	v.hash.Write(buffer[:n])
	switch v.size += int64(n); {
	case v.size > v.want.Size:
		return 0, fmt.Errorf("wrong digest or size: its content is longer than the stated %d bytes", v.want.Size)
	case errors.Is(err, io.EOF) && Sum(v.hash) != v.want.Digest:
		return 0, fmt.Errorf("wrong digest: its content has %s", Sum(v.hash))
	case errors.Is(err, io.EOF) && v.size < v.want.Size:
		return 0, fmt.Errorf("wrong size: it has %d bytes, not the stated %d", v.size, v.want.Size)
	}
	return n, v.want.explainAbsence(err)
}
