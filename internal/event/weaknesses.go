package event

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/lockrun/lockrun/internal/sys/display"
)

// A weakness is a protection that is enforced by a weaker method than usual, or only in part. Each one is a line
// of a result's "degraded", and --strict refuses to run with any.

// Degraded reports weaknesses together.
type Degraded struct{ Weaknesses []Event }

func (e Degraded) Message() string { return "degraded: " + Join(e.Weaknesses) }

// Messages words each event. The list is never nil, since JSON would show that as null.
func Messages(events []Event) []string {
	messages := make([]string, len(events))
	for i, e := range events {
		messages[i] = e.Message()
	}
	return messages
}

// Join words several events as one line.
func Join(events []Event) string { return strings.Join(Messages(events), "; ") }

// WeakLimit is a limit that neither a dependable cgroup nor a filesystem's size enforces.
type WeakLimit struct {
	// Option is the limit's long option, without dashes.
	Option string
	Cause  WeakLimitCause
}

// WeakLimitCause says what is missing, and so what enforces the limit instead.
type WeakLimitCause int

// The causes of a [WeakLimit].
const (
	NoCgroup WeakLimitCause = iota
	NoCgroupButRlimit
	SwapNotAccounted
	CgroupShared
	SpaceOnHostDisk
	CgroupNotDelegated
)

func (e WeakLimit) Message() string {
	option := "--" + e.Option
	switch {
	case e.Cause == NoCgroupButRlimit:
		return "no cgroup is available for " + option + ", so it is enforced by RLIMIT_NPROC"
	case e.Cause == SwapNotAccounted:
		return "the kernel does not account swap, so that part of " + option + " is enforced by sampling"
	case e.Cause == CgroupShared:
		return "a box's commands share a cgroup, so " + option + " is enforced for each by sampling"
	case e.Cause == SpaceOnHostDisk:
		return "the private space is on the host's disk, so " + option + " is enforced by sampling and can be overshot"
	case e.Cause == CgroupNotDelegated:
		return "systemd has not delegated the cgroup for " + option + ", and can lift that limit when it reloads; give lockrun's unit Delegate=yes"
	case e.Option == "cpu-time":
		return "no cgroup is available for " + option + ", so it is enforced by sampling"
	}
	return "no cgroup is available for " + option + ", so it is enforced by sampling and can be overshot"
}

// HostError is a refusal for something that the host lacks, for which `lockrun check` can name a fix.
type HostError struct{ Err error }

func (e HostError) Error() string { return e.Err.Error() + "; see lockrun check" }
func (e HostError) Unwrap() error { return e.Err }

// NoNamespaces is a fall back to --isolation landlock.
type NoNamespaces struct{ Cause error }

func (e NoNamespaces) Message() string {
	return fmt.Sprintf("this host gives no namespaces (%v), so Landlock and seccomp alone confine the command; see lockrun check", e.Cause)
}

// RunsAsHostRoot is a root caller's sandbox that has no spare ids.
type RunsAsHostRoot struct {
	// NoNamespaces is set under --isolation landlock. Otherwise UnmappableSource is the path that cannot
	// be id-mapped, or it is empty because lockrun itself is in a user namespace.
	NoNamespaces     bool
	UnmappableSource string
	// UnmappableLayers is set instead if it is only overlayfs that refuses id-mapped mounts.
	UnmappableLayers bool
	// WithCapabilities is set for a box whose root may become other users.
	WithCapabilities bool
}

func (e RunsAsHostRoot) Message() string {
	cause := "lockrun is in a user namespace, which cannot id-map mounts"
	if e.UnmappableSource != "" {
		cause = e.UnmappableSource + " cannot be id-mapped"
	} else if e.UnmappableLayers {
		cause = "overlayfs takes no id-mapped layers before Linux 5.19"
	}
	switch {
	case e.NoNamespaces:
		return "without namespaces the command stays root, with no capabilities, and can read root-only files in shared paths"
	case e.WithCapabilities:
		return "the box's users are the host's, so its root can read every user's files in shared paths, and change them in writable ones: " + cause
	}
	return "the command runs as the host's root without capabilities, and can read root-only files in shared paths: " + cause
}

// NoLandlock is a sandbox with namespaces on a kernel without Landlock.
type NoLandlock struct{}

func (NoLandlock) Message() string {
	return "this kernel has no Landlock, so mounts alone protect the files"
}

// LandlockLeftOut is a sandbox with namespaces on Landlock ABI 1.
type LandlockLeftOut struct{}

func (LandlockLeftOut) Message() string {
	return "before Linux 5.19 Landlock would refuse to rename or link a file between directories, so mounts alone protect the files"
}

// RenamesRefused is a Landlock ruleset that is enforced on ABI 1.
type RenamesRefused struct{}

func (RenamesRefused) Message() string {
	return "before Linux 5.19 Landlock refuses to rename or link a file between directories, with EXDEV, which breaks programs such as rustc"
}

// HostAbstractSocketsOpen is --net host on a kernel whose Landlock has no scopes.
type HostAbstractSocketsOpen struct{}

func (HostAbstractSocketsOpen) Message() string {
	return "--net host leaves the host's abstract Unix sockets open: Landlock closes them from Linux 6.12"
}

// UnknownSyscalls are names that a --seccomp profile means to deny, and that stay allowed.
type UnknownSyscalls struct{ Names []string }

func (e UnknownSyscalls) Message() string {
	return "the --seccomp profile names system calls that lockrun does not know, and so cannot deny: " + display.List(e.Names, 5, strconv.Quote)
}

// UnknownProfileKey is a key that a --seccomp profile's format lacks. It is no weakness, since it may be a comment.
type UnknownProfileKey struct{ Cause error }

func (e UnknownProfileKey) Message() string {
	return fmt.Sprintf("a key in the --seccomp profile has no effect (%v)", e.Cause)
}

// CowIsACopy is a --cow share under --isolation landlock.
type CowIsACopy struct{ Source, Copy string }

func (e CowIsACopy) Message() string {
	return "without overlayfs the command works on a copy of " + e.Source + ", at " + e.Copy +
		", which the host's later edits do not reach; the original's own path stays read-only"
}

// CowCopiedForOwner is a sandbox with namespaces whose --cow shares were copied, since one belongs to another user than root.
// It is no weakness.
type CowCopiedForOwner struct{}

func (CowCopiedForOwner) Message() string {
	return "before Linux 5.19 root's sandbox cannot write to another user's files through an overlay, so --cow works on a copy, which the host's later edits do not reach"
}

// OwnDirExposed is a directory of lockrun's own that lies in a share, where no mount can cover it.
type OwnDirExposed struct {
	Dir      string
	Writable bool
}

func (e OwnDirExposed) Message() string {
	if e.Writable {
		return "the command can write to lockrun's own " + e.Dir + "; set LOCKRUN_HOME to a place outside the --write paths"
	}
	return "the command can read lockrun's own " + e.Dir + "; set LOCKRUN_HOME to a place outside the shared paths"
}

// CoversAreSampled is a sandbox whose hidden and protected paths inotify cannot watch.
type CoversAreSampled struct{ Cause error }

func (e CoversAreSampled) Message() string {
	return fmt.Sprintf("inotify cannot watch the hidden and protected paths (%v), so they are checked by sampling", e.Cause)
}

// CoverLapsed is a hidden or protected path that lost its mount when the host replaced or removed it.
type CoverLapsed struct {
	Path string
	// Hidden is false for a protected path.
	Hidden bool
	// IsLink is set for a link to a hidden path, which the command too can change.
	IsLink     bool
	Removed    bool
	Unrestored bool
}

func (e CoverLapsed) Message() string {
	change, state, exposure := "replaced", "protected", "write"
	if e.Removed {
		change = "removed"
	}
	if e.Hidden {
		state, exposure = "hidden", "read"
	}
	if !e.IsLink {
		change += " on the host"
	}
	line := fmt.Sprintf("the %s path %s was %s", state, e.Path, change)
	switch {
	case e.Unrestored:
		return line + ", and cannot be " + state + " again"
	case e.Removed:
		return line + fmt.Sprintf("; what takes its place will be %s a moment later, and the command may %s it until then", state, exposure)
	}
	return line + fmt.Sprintf("; it is %s again, but for a moment the command could %s it", state, exposure)
}
