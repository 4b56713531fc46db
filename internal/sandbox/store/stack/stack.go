// Package stack records which shared layers lie beneath a box's directories. A shared layer is a read-only overlayfs
// layer that a snapshot has made. Any number of boxes and snapshots can use it, so a fork or a rollback copies no files.
//
// A directory's [Stack] is in a file beside it, so that one rename replaces both. pool.go has the layers themselves.
package stack

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// These follow a directory's name, in the names of the files that hold its stacks.
const (
	// BaseSuffix is for the layers that the box sees beneath the directory.
	BaseSuffix = ".base"
	// SavedSuffix is for the stack that the directory was last saved as. It keeps no layer from being removed.
	SavedSuffix = ".saved"
)

// Layer names a shared layer.
type Layer struct {
	ID string `json:"id"`
	// Size estimates what it costs to copy the layer, in bytes.
	Size int64 `json:"size"`
}

// Stack lists layers from the bottom up.
type Stack []Layer

// Set has the stacks of a box's directories, by their paths among its files.
type Set map[string]Stack

// IDs returns those of all the layers.
func (s Set) IDs() (ids []string) {
	for _, stack := range s {
		for _, layer := range stack {
			ids = append(ids, layer.ID)
		}
	}
	return ids
}

// Paths returns the layers' top directories, relative to the pool, with the top layer first as overlayfs lists them.
func (s Stack) Paths() (paths []string) {
	for _, layer := range slices.Backward(s) {
		paths = append(paths, layer.ID+"/"+treeName)
	}
	return paths
}

// Common returns how many layers at the bottom two stacks have in common.
func (s Stack) Common(other Stack) (count int) {
	for count < min(len(s), len(other)) && s[count] == other[count] {
		count++
	}
	return count
}

// UnmarshalJSON refuses an ID that could lead out of the pool, or add an option to a mount.
func (l *Layer) UnmarshalJSON(text []byte) error {
	type fields Layer
	if err := json.Unmarshal(text, (*fields)(l)); err != nil {
		return err
	}
	if !IsID(l.ID) {
		return fmt.Errorf("%.100q is not a layer's id", l.ID)
	}
	return nil
}

// Read returns what [Write] has stored, or nothing if there is no such file.
func Read[T Stack | Set](path string) (stored T, err error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err == nil {
		err = json.Unmarshal(text, &stored)
	}
	if err != nil {
		return nil, fmt.Errorf("the list of layers in %s: %w", path, textfile.Plain(err))
	}
	return stored, nil
}

// Write replaces a file atomically. The caller holds the box's lock.
func Write[T Stack | Set](path string, stored T, durability fstree.Durability) error {
	text, err := json.Marshal(stored)
	if err != nil {
		return err
	}
	return fstree.WriteFile(path, append(text, '\n'), fstree.WriteOptions{Mode: 0o600, Durability: durability, Draft: path + ".new"})
}
