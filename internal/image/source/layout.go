package source

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/lockrun/lockrun/internal/image/reference"
)

// Annotations that name an image in a layout.
const (
	TagAnnotation  = "org.opencontainers.image.ref.name"
	NameAnnotation = "io.containerd.image.name"
)

// ErrNoImage is the error for files that are neither an OCI layout nor what docker save writes.
var ErrNoImage = errors.New("it has neither an OCI layout's index.json nor docker save's manifest.json")

// Files opens a file of a directory or a tar, and gives its size.
type Files func(name string) (io.ReadCloser, int64, error)

// Saved is an entry of docker save's manifest.json.
type Saved struct {
	Config           string
	RepoTags, Layers []string
}

// Choice picks one of several images.
type Choice struct {
	// Ref is a name or a tag that the image must have. Without it, one called Name or by Name's tag is preferred.
	Ref      string
	Name     reference.Reference
	Platform Platform
}

// OpenManifest implements [Blobs].
func (f Files) OpenManifest(digest string) (io.ReadCloser, error) { return f.OpenBlob(digest) }

// OpenBlob implements [Blobs].
func (f Files) OpenBlob(digest string) (io.ReadCloser, error) {
	stream, _, err := f(BlobPath(digest))
	return stream, err
}

// BlobPath returns where a layout keeps a blob.
func BlobPath(digest string) string { return "blobs/" + strings.Replace(digest, ":", "/", 1) }

func (f Files) read(name string) ([]byte, error) {
	stream, _, err := f(name)
	document, err := ReadDocument(stream, err)
	if err != nil {
		return nil, fmt.Errorf("%.300s: %w", name, err)
	}
	return document, nil
}

func (f Files) has(name string) bool {
	_, err := f.read(name)
	return err == nil
}

// Image finds an image in the files.
func (f Files) Image(choice Choice) (*Image, error) {
	if f.has("oci-layout") {
		return f.fromLayout(choice)
	}
	var saved []Saved
	document, err := f.read("manifest.json")
	if err == nil {
		err = json.Unmarshal(document, &saved)
	}
	switch {
	case err == nil && len(saved) > 0 && saved[0].Config != "":
		return f.fromSaved(saved, choice)
	case f.has("repositories"):
		return nil, errors.New("it looks like docker save's archive, but has no usable manifest.json")
	}
	return nil, ErrNoImage
}

func (f Files) fromLayout(choice Choice) (*Image, error) {
	document, err := f.read("index.json")
	if err != nil {
		return nil, err
	}
	var index Manifest
	if err := json.Unmarshal(document, &index); err != nil {
		return nil, fmt.Errorf("index.json is malformed: %w", err)
	}
	entries, err := pick(slices.DeleteFunc(index.Manifests, isAttachment), choice, func(d Descriptor) []string {
		return []string{d.Annotations[NameAnnotation], d.Annotations[TagAnnotation]}
	}, func(a, b Descriptor) bool {
		return a.Digest == b.Digest || a.Platform != nil && b.Platform != nil && *a.Platform != *b.Platform
	})
	if err != nil {
		return nil, err
	}
	chosen := entries[0]
	if len(entries) > 1 {
		if chosen, err = choice.Platform.choose(entries); err != nil {
			return nil, err
		}
	}
	if document, err = readDocument("manifest", chosen, f.OpenManifest); err != nil {
		return nil, err
	}
	return Resolve(f, document, choice.Platform)
}

// isAttachment reports whether an entry is about an image and not one itself, as a signature or an attestation is.
// Each clause is one tool's mark: containerd's and Docker's, BuildKit's, then cosign's two.
func isAttachment(d Descriptor) bool {
	return d.Annotations["io.containerd.manifest.subject"] != "" ||
		d.Annotations["vnd.docker.reference.type"] != "" || d.Platform != nil && d.Platform.OS == "unknown" ||
		slices.Contains([]string{"dev.cosignproject.cosign/sigs", "dev.cosignproject.cosign/atts"}, d.Annotations["kind"]) ||
		strings.HasPrefix(d.Annotations[TagAnnotation], "sha256-") && slices.Contains([]string{".sig", ".att", ".sbom"}, path.Ext(d.Annotations[TagAnnotation]))
}

func (f Files) fromSaved(saved []Saved, choice Choice) (*Image, error) {
	saved, err := pick(saved, choice, func(s Saved) []string { return s.RepoTags }, func(a, b Saved) bool { return a.Config == b.Config })
	if err != nil {
		return nil, err
	}
	configuration, err := f.read(saved[0].Config)
	if err != nil {
		return nil, err
	}
	if named := "sha256:" + strings.TrimSuffix(path.Base(saved[0].Config), ".json"); reference.IsDigest(named) && named != Digest(configuration) {
		return nil, fmt.Errorf("configuration %s: wrong digest: its content has %s", named, Digest(configuration))
	}
	var layers []Layer
	for _, name := range saved[0].Layers {
		stream, size, err := f(name)
		if err != nil {
			return nil, fmt.Errorf("layer %.300s: %w", name, err)
		}
		_ = stream.Close()
		layers = append(layers, Layer{Name: name, Size: size, Open: func() (io.ReadCloser, error) {
			stream, _, err := f(name)
			return stream, err
		}})
	}
	return newImage(configuration, layers)
}

// pick narrows entries to those of one image. alike says whether two entries can be of the same one.
func pick[Entry any](entries []Entry, choice Choice, names func(Entry) []string, alike func(a, b Entry) bool) ([]Entry, error) {
	if len(entries) == 0 {
		return nil, errors.New("it holds no image")
	}
	called := func(want string) []Entry {
		return slices.DeleteFunc(slices.Clone(entries), func(entry Entry) bool {
			return !slices.ContainsFunc(names(entry), func(name string) bool { return name == want || sameName(name, want) })
		})
	}
	attempts := [][]Entry{called(cmp.Or(choice.Ref, choice.Name.String()))}
	if choice.Ref == "" {
		attempts = append(attempts, called(choice.Name.Tag), entries)
	}
	for _, found := range attempts {
		if len(found) > 0 && !slices.ContainsFunc(found[1:], func(other Entry) bool { return !alike(found[0], other) }) {
			return found, nil
		}
	}
	var known []string
	for _, entry := range entries {
		known = append(known, cmp.Or(cmp.Or(names(entry)...), "one without a name"))
	}
	return nil, fmt.Errorf("choose one of its images with --ref: %.500s", strings.Join(known, ", "))
}

func sameName(a, b string) bool {
	first, err := reference.Parse(a)
	second, _ := reference.Parse(b)
	return err == nil && first == second
}
