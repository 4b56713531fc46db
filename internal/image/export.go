package image

import (
	"archive/tar"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/image/reference"
	"github.com/lockrun/lockrun/internal/image/source"
	"github.com/lockrun/lockrun/internal/sys/procfd"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// Export writes a stored image as one tar that is both an OCI layout and an archive for docker load.
// Its layers are uncompressed, since older Dockers know no zstd.
func Export(ref string, to io.Writer) error {
	image, err := openStored(ref)
	if err != nil {
		return err
	}
	defer image.Close()
	configuration, err := os.ReadFile(image.store.path(blobsDir, hexOf(image.ID)))
	if err != nil {
		return textfile.Plain(err)
	}
	if source.Digest(configuration) != image.ID {
		return errors.New("its stored configuration is damaged; remove the image, and pull or import it again")
	}
	manifest := source.Manifest{
		SchemaVersion: 2, MediaType: source.OCIManifest, Layers: []source.Descriptor{},
		Config: &source.Descriptor{MediaType: source.OCIConfig, Digest: image.ID, Size: int64(len(configuration))},
	}
	saved := source.Saved{Config: source.BlobPath(image.ID), Layers: []string{}}
	for _, d := range image.record.Diffs {
		manifest.Layers = append(manifest.Layers, source.Descriptor{MediaType: source.OCILayer, Digest: d.ID, Size: d.Size})
		saved.Layers = append(saved.Layers, source.BlobPath(d.ID))
	}
	encoded := mustEncode(manifest)
	entry := source.Descriptor{MediaType: source.OCIManifest, Digest: source.Digest(encoded), Size: int64(len(encoded))}
	found, _ := image.store.lookUp(ref)
	if name, err := reference.Parse(found.Name); err == nil && name.Tag != "" {
		saved.RepoTags = []string{name.Short()}
		entry.Annotations = map[string]string{source.NameAnnotation: name.String(), source.TagAnnotation: name.Tag}
	}

	archive := tar.NewWriter(to)
	for _, file := range []struct {
		name    string
		content []byte
	}{
		{"oci-layout", []byte(`{"imageLayoutVersion":"1.0.0"}`)},
		{"index.json", mustEncode(source.Manifest{SchemaVersion: 2, MediaType: source.OCIIndex, Manifests: []source.Descriptor{entry}})},
		{"manifest.json", mustEncode([]source.Saved{saved})},
		{"blobs/", nil},
		{"blobs/sha256/", nil},
		{source.BlobPath(entry.Digest), encoded},
		{source.BlobPath(image.ID), configuration},
	} {
		if err := archive.WriteHeader(headerOf(file.name, int64(len(file.content)))); err != nil {
			return err
		}
		if _, err := archive.Write(file.content); err != nil {
			return err
		}
	}
	written := map[string]bool{}
	for _, d := range image.record.Diffs {
		if written[d.ID] {
			continue
		}
		written[d.ID] = true
		if err := image.store.exportLayer(archive, d); err != nil {
			return fmt.Errorf("layer %s: %w", d.ID, err)
		}
	}
	return archive.Close()
}

// ExportFile is [Export] to a path. A regular file is replaced atomically; a device or a FIFO is written to.
func ExportFile(ref, path string) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	mode := os.FileMode(0o666)
	if info, err := os.Lstat(path); err == nil && info.Mode().IsRegular() {
		mode = info.Mode().Perm()
	} else if err == nil {
		file, err := procfd.OpenFile(path, os.O_WRONLY|os.O_CREATE, mode)
		if err != nil {
			return err
		}
		return cmp.Or(Export(ref, file), file.Close())
	}
	return fstree.StreamFileAt(unix.AT_FDCWD, path, fstree.WriteOptions{Mode: uint32(mode)}, func(file io.Writer) error { return Export(ref, file) })
}

func (s store) exportLayer(archive *tar.Writer, d diff) error {
	if err := archive.WriteHeader(headerOf(source.BlobPath(d.ID), d.Size)); err != nil {
		return err
	}
	found, err := readTar(s.path(blobsDir, hexOf(d.ID)), math.MaxInt64, func(stream io.Reader) error {
		_, err := io.Copy(archive, stream)
		return err
	})
	if err != nil {
		return err
	}
	return found.verify(d.ID)
}

func headerOf(name string, size int64) *tar.Header {
	header := &tar.Header{Typeflag: tar.TypeReg, Name: name, Size: size, Mode: 0o644, ModTime: time.Unix(0, 0)}
	if name[len(name)-1] == '/' {
		header.Typeflag, header.Mode = tar.TypeDir, 0o755
	}
	return header
}

// mustEncode is for values of only strings and numbers, which cannot fail.
func mustEncode(value any) []byte {
	encoded, _ := json.Marshal(value)
	return encoded
}
