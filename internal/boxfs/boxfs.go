// Package boxfs reads and writes a box's files from outside, as a user of the box would from inside.
package boxfs

import (
	"errors"
	"io"

	"github.com/lockrun/lockrun/internal/nsexec"
)

// FS makes every system call that takes a path in an executor, so the box's whole policy applies.
type FS struct{}

// New takes an idle executor that has the box's root, working directory and Landlock rules, and a
// user's ids, but no seccomp filter. room is how many more bytes the box's private space can take.
func New(executor *nsexec.Executor, room int64) *FS { return &FS{} }

// Read copies a file to out.
func (f *FS) Read(path string, out io.Writer) error { return errors.ErrUnsupported }

// Write replaces a file, whole or not at all, and makes its parents.
func (f *FS) Write(path string, in io.Reader) error { return errors.ErrUnsupported }

// Export writes what a directory holds as a tar.
func (f *FS) Export(dir string, out io.Writer) error { return errors.ErrUnsupported }

// Import unpacks a tar into a directory, which it makes if need be.
func (f *FS) Import(dir string, in io.Reader) error { return errors.ErrUnsupported }

// CopyIn copies a file or tree of the host into the box, by the rules of docker cp.
func (f *FS) CopyIn(hostPath, path string) error { return errors.ErrUnsupported }

// CopyOut copies a file or tree of the box to the host, by the rules of docker cp.
func (f *FS) CopyOut(path, hostPath string) error { return errors.ErrUnsupported }
