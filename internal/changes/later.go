package changes

import (
	"errors"
	"io"
)

// ErrNotKept says that no changes are kept under an id.
var ErrNotKept = errors.New("there are no kept changes")

// Patch writes the changes as a unified diff.
func Patch(out io.Writer, tree Tree) error { return errors.ErrUnsupported }

// WriteLayer writes the changes as an OCI layer, an uncompressed tar. With whole, it writes all of
// the tree as the sandbox saw it.
func WriteLayer(out io.Writer, tree Tree, whole bool) error { return errors.ErrUnsupported }
