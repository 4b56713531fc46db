package image

import (
	"crypto/sha256"
	"fmt"
	"io"
	"os"

	"github.com/lockrun/lockrun/internal/image/layer"
	"github.com/lockrun/lockrun/internal/image/source"
	"github.com/lockrun/lockrun/internal/sys/asowner"
	"github.com/lockrun/lockrun/internal/sys/safejson"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// unpackRequest asks for some tars to be unpacked into one new directory.
type unpackRequest struct {
	Dir safejson.Name
	// Lowers go from the top down.
	Lowers []safejson.Name
	Tars   []layerTar
	Limit  int64
}

// layerTar is a layer's blob on disk. Name is for messages.
type layerTar struct {
	Name, DiffID string
	Path         safejson.Name
}

// report says what a layer was unpacked from, and what was lost. It is stored beside the layer.
type report struct {
	Diffs            []diff `json:"diffs"`
	LostOwners       int    `json:"lost_owners"`
	LostCapabilities int    `json:"lost_capabilities"`
	LostACLs         int    `json:"lost_acls,omitempty"`
}

var unpackAsOwner = asowner.Job("image-unpack", func(u unpackRequest, _ []*os.File) (r report, err error) {
	writer, err := layer.NewWriter(string(u.Dir), stackOf(u.Lowers))
	if err != nil {
		return r, textfile.Plain(err)
	}
	defer writer.Close()
	for _, tar := range u.Tars {
		found, err := readTar(string(tar.Path), u.Limit, func(stream io.Reader) error { return writer.Apply(stream, u.Limit) })
		if err == nil {
			err = found.verify(tar.DiffID)
		}
		if err != nil {
			return r, fmt.Errorf("layer %.300s: %w", tar.Name, err)
		}
		r.Diffs = append(r.Diffs, found)
	}
	err = writer.Finish()
	r.LostOwners, r.LostCapabilities, r.LostACLs = writer.LostOwners, writer.LostCapabilities, writer.LostACLs
	return r, err
})

func (d diff) verify(id string) error {
	if id != "" && id != d.ID {
		return fmt.Errorf("wrong digest: uncompressed it has %s, and the configuration says %s", d.ID, id)
	}
	return nil
}

// readTar gives use a blob uncompressed. It decompresses and hashes meanwhile, on another processor.
func readTar(path string, limit int64, use func(io.Reader) error) (diff, error) {
	file, err := openToRead(path)
	if err != nil {
		return diff{}, err
	}
	defer file.Close()
	plain, err := layer.Decompress(file)
	if err != nil {
		return diff{}, err
	}
	defer func() { _ = plain.Close() }()
	hash, counter := sha256.New(), &layer.Counter{From: plain, Limit: limit}
	ahead := layer.ReadAhead(io.TeeReader(counter, hash))
	if err = use(ahead); err == nil {
		_, err = io.Copy(io.Discard, ahead) // the digest covers the padding after the last entry
	}
	ahead.Stop()
	return diff{source.Sum(hash), counter.Count}, err
}
