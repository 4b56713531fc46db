// Package policy reads what a user asks of a sandbox, from flags or from a TOML file, into one value.
// It checks the form of each option, but not whether a path exists. Start reading at [Policy], and then at options.go.
package policy

import (
	"runtime"
	"time"
)

// Share is a host path that is visible in the sandbox.
type Share struct {
	// Source is absolute.
	Source string
	// Dest is where it appears, or "" for the same place.
	Dest string
}

// The values of [Policy.Net].
const (
	NetNone = "none"
	NetHost = "host"
)

// The values of [Policy.Isolation].
const (
	IsolationAuto       = "auto"
	IsolationNamespaces = "namespaces"
	IsolationLandlock   = "landlock"
)

// The values of [Policy.Apply]. An empty value means never.
const (
	ApplyNever   = "never"
	ApplySuccess = "success"
	ApplyAlways  = "always"
	ApplyAsk     = "ask"
	ApplyKeep    = "keep"
)

// The values of [Policy.Pull]. An empty value means missing.
const (
	PullMissing = "missing"
	PullNever   = "never"
	PullAlways  = "always"
)

// ExceptionMark starts a value of --expose once it is in [Policy.Hide] or [Policy.Protect].
const ExceptionMark = "!"

// HomeOfProject is the value of [Policy.Home] that keeps one HOME for each project.
const HomeOfProject = "project"

// The values of [Policy.OnIdle].
const (
	IdleStop   = "stop"
	IdleRemove = "remove"
)

// Policy is the options of one run, or of a box. A limit of zero is no limit.
type Policy struct {
	Read, Write []Share
	// ReadTry and WriteTry are shared only if they exist.
	ReadTry, WriteTry []Share
	Cow               []Share
	Apply             string
	// Repo is a directory of the repository that is to be shared, with git made safe.
	Repo string
	// Hide and Protect hold paths and patterns. One that starts with [ExceptionMark] is an exception to those before it.
	Hide, Protect []string
	Tmpfs         []Tmpfs
	Devices       []Device
	// GPU is [AllGPUs], numbers with commas between them, or "" for none.
	GPU string
	// Home is [HomeOfProject], a directory, or "" for a HOME that is not kept.
	Home       string
	Image      string
	Pull       string
	Entrypoint string
	Rootfs     string
	Workdir    string
	User       string
	// Env holds NAME=VALUE, or NAME to pass the caller's through. It wins over EnvFiles.
	Env, EnvFiles []string

	Memory    int64
	Pids      int64
	CPUs      float64
	Disk      int64
	Timeout   time.Duration
	CPUTime   time.Duration
	MaxOutput int64

	// IdleTimeout and TTL are for boxes.
	IdleTimeout, TTL time.Duration
	// OnIdle is what IdleTimeout does: [IdleStop], as when it is empty, or [IdleRemove].
	OnIdle string
	// Labels are for finding a box. Copies of a policy share the map, so it is replaced and never changed.
	Labels map[string]string

	Net                   string
	AllowHosts, DenyHosts []string
	AllowHTTP             []string
	// Secrets holds NAME@HOST[:PORT], and never a value.
	Secrets []string
	NetLog  string
	Publish []string

	Seccomp   string
	Isolation string
	Strict    bool
	Why       bool
	Result    string
	Explain   bool

	// Files are the policy files and the user's presets that the options were read from.
	Files []string
	// exposed has the values of --expose, until the file or the flags that gave them have been read.
	exposed []string
	// presetOf names the preset that gave each value.
	presetOf map[setting]string
}

// setting is one value of an option, as a policy file spells it.
type setting struct{ option, value string }

// OwnRoot reports whether the sandbox has a root filesystem other than the host's system.
func (p Policy) OwnRoot() bool { return p.Image != "" || p.Rootfs != "" }

// WritesToHost reports whether the sandbox can write to the host's own files.
func (p Policy) WritesToHost() bool { return len(p.Write) > 0 || p.Home != "" }

// Default returns the policy of a run with no options.
func Default() Policy {
	return Policy{Pids: DefaultPids(), Disk: DefaultDisk, Net: NetNone, Isolation: IsolationAuto}
}

// DefaultDisk is room for a toolchain's build cache.
const DefaultDisk = 1 << 30

// DefaultBoxDisk is room for installed packages too.
const DefaultBoxDisk = 16 << 30

// DefaultPids stops a fork bomb and leaves room for a parallel build, whose threads count too.
func DefaultPids() int64 { return max(1024, 64*int64(runtime.NumCPU())) }
