// Package changes reads what a sandbox changed in a copy-on-write tree, and writes it back to the host.
package changes

import (
	"errors"
	"io"
	"time"
)

// Tree is a directory as a sandbox left it. The sandbox is gone, or frozen.
type Tree struct {
	// Lowers are what the sandbox started from, the top one first: the host's directory, an image's
	// layers, or nothing.
	Lowers []string
	// Upper is the upper directory of an overlay mounted with userxattr. It may lead through /proc/self/fd.
	Upper string
	// Manifest, if set, is the file from [Copy]. Upper is then that whole copy.
	Manifest string
	// Dir is where the sandbox saw the tree.
	Dir string
	// Ignore lists paths, relative to the top, that lockrun made for mounts. They are no changes, and
	// neither are directories that hold nothing else.
	Ignore []string
	// Since is when the sandbox began to see Lowers. What changed there later is a conflict.
	Since time.Time
}

// Change is one entry of the result's changes.
type Change struct {
	// Kind is added, modified or deleted.
	Kind string `json:"kind"`
	// Path is relative to Dir, the shared directory on the host.
	Path string `json:"path"`
	Dir  string `json:"dir"`
}

// Letter returns A, M or D.
func (c Change) Letter() string { return "" }

// List returns the changes, sorted by path.
func List(tree Tree) ([]Change, error) { return nil, errors.ErrUnsupported }

// Patch writes the changes as a unified diff.
func Patch(out io.Writer, tree Tree) error { return errors.ErrUnsupported }

// Apply writes each tree's changes to its one lower directory, and returns them. If it cannot, or is
// killed, they are kept for `lockrun changes`, and the error says how to go on.
func Apply(trees []Tree) ([]Change, error) { return nil, errors.ErrUnsupported }

// Copy copies the directory source to dest, which it makes, for a sandbox that can have no overlay.
func Copy(source, dest, manifest string) error { return errors.ErrUnsupported }

// WriteLayer writes the changes as an OCI layer, an uncompressed tar. With whole, it writes all of
// the tree as the sandbox saw it.
func WriteLayer(out io.Writer, tree Tree, whole bool) error { return errors.ErrUnsupported }
