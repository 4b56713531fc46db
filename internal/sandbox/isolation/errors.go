package isolation

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/nsexec"
	"github.com/lockrun/lockrun/internal/rootfs"
)

// SetupError is a failure of the kernel's part in setting a sandbox up, for which the host may be to blame.
type SetupError struct{ Err error }

// Error adds the fix, where one is known.
func (e SetupError) Error() string {
	step, isStep := errors.AsType[*nsexec.StepError](e.Err)
	switch {
	case errors.Is(e.Err, rootfs.ErrOverlayMount):
		return e.Err.Error() + " (this needs overlayfs; for --cow, --isolation landlock works on a copy instead)"
	case isStep && step.Errno == unix.EROFS:
		return e.Err.Error() + " (inside a read-only path, the place to share at must exist)"
	}
	return e.Err.Error()
}

func (e SetupError) Unwrap() error { return e.Err }

// UnsupportedError is a policy that cannot be enforced without namespaces or overlays.
type UnsupportedError struct{ error }

// Unsupported marks an error as an [UnsupportedError].
func Unsupported(err error) error { return UnsupportedError{err} }

// NeedsNamespaces returns the [UnsupportedError] for an option.
func NeedsNamespaces(option string) error {
	return Unsupported(errors.New(option + " needs namespaces"))
}
