// Package isolation is the interface between a sandbox and the two ways to confine it, and what those two share.
// They are the packages beneath it: namespaces, and onhost for --isolation landlock.
package isolation

import (
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/lockrun/lockrun/internal/engine"
	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/landlock"
	"github.com/lockrun/lockrun/internal/network/gate"
	"github.com/lockrun/lockrun/internal/sandbox/broker"
	"github.com/lockrun/lockrun/internal/sandbox/dirmove"
	"github.com/lockrun/lockrun/internal/sandbox/limits"
	"github.com/lockrun/lockrun/internal/sandbox/store"
	"github.com/lockrun/lockrun/internal/sandbox/why/lookups"
	"github.com/lockrun/lockrun/internal/seccomp"
	"github.com/lockrun/lockrun/internal/sys/stdio"
)

// Isolation is one way to confine a sandbox. Its methods are listed in the order of the sandbox's life.
type Isolation interface {
	// Name returns the value of --isolation.
	Name() string

	// Prepare gets the store and the gate, and starts the limits. Release follows, even after an error.
	Prepare() error
	// Launch returns the sandbox's first process, and the spec of a command in it.
	Launch(streams *stdio.Streams) (*engine.Process, *specs.Process, error)
	// Rulesets returns the Landlock rulesets that every command is under.
	Rulesets() []*landlock.Ruleset
	// Weaknesses lists the protections that are enforced by weaker means than usual.
	Weaknesses() []event.Event
	// Notices lists what else the user should know once the sandbox has started.
	Notices() []event.Event

	// CheckUserSwitch fails if all commands must run as one user.
	CheckUserSwitch() error
	// HasOwnTerminals reports whether a pty can be opened inside the sandbox.
	HasOwnTerminals() bool
	// Filter returns the seccomp filter that a command is to load for a profile. If that has a listener, listen takes it.
	Filter(profile *seccomp.Filter, command Command) (filter *seccomp.Filter, listen func(listener int) error)
	// AfterCommand deals with what a command that has ended left in the private directories.
	AfterCommand(events event.Sink)
	// ExplainFailure names what this isolation refused a command that failed, or returns nil.
	ExplainFailure(args []string, obstacles *broker.Obstacles) event.Event

	// Locate returns the name that commands have for a path of the policy's, such as /workspace.
	Locate(path string) string
	// Layers lists the directories that hold the sandbox's writes. They are beneath StorePath.
	Layers() []store.Layer
	StorePath() string
	ScratchUsage() limits.ScratchUsage
	// Gate returns the gate, or nil if the sandbox has no network namespace that one serves.
	Gate() *gate.Gate
	// Lookups returns where the names are found that no name server answered, or nil if they cannot be seen.
	Lookups() *lookups.Listener
	// ForgetRefusals lets each refused destination be reported once more.
	ForgetRefusals()
	// Mover returns what lets the directories of its overlays be renamed, or nil if it has no overlays.
	Mover() *dirmove.Mover
	// AwaitFileWork returns once lockrun has finished changing files for a sandbox that is frozen.
	AwaitFileWork()

	BeforeKill()
	// AfterExit returns once nothing writes to the layers.
	AfterExit()
	Release() error
}

// Command is what an isolation needs in order to answer one command's seccomp notifications.
type Command struct {
	// TopPid is the process beneath which the sandbox lives.
	TopPid int
	// Obstacles records what the command is refused.
	Obstacles *broker.Obstacles
	// AdmitAllocation reports whether a file in the private space may grow by some bytes at once.
	AdmitAllocation func(bytes int64) bool
	// HasRoom is set if a sandbox with namespaces must have its calls to fallocate checked. It is [broker.Config.HasRoom].
	HasRoom func(path string, bytes int64) bool
	// Observer is nil without --why.
	Observer *broker.Observer
}
