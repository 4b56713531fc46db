package lockrun

import (
	"io"
	"time"
)

// Policy has the options that single runs and boxes share. Each field is the flag in its tag, which `lockrun options` describes.
// A zero value gives no flag. A size is a text such as "512M", and a share is "PATH" or "PATH:DEST".
type Policy struct {
	// Preset and PolicyFile name policy files, which the other fields override.
	Preset     []string `flag:"preset"`
	PolicyFile []string `flag:"policy"`

	// Read and Write share paths of the host. ReadTry and WriteTry share them if they exist.
	Read     []string `flag:"read"`
	Write    []string `flag:"write"`
	ReadTry  []string `flag:"read-try"`
	WriteTry []string `flag:"write-try"`
	// Cow shares directories copy-on-write: changes reach the host only if they are applied.
	Cow []string `flag:"cow"`
	// Repo shares the git repository around a directory, except for what the host's git would run.
	Repo string `flag:"repo"`
	// Hide makes what matches unreadable, Protect keeps it read-only, and Expose makes exceptions to both.
	Hide    []string `flag:"hide"`
	Protect []string `flag:"protect"`
	Expose  []string `flag:"expose"`
	Tmpfs   []string `flag:"tmpfs"`
	// Device has paths of devices, or CDI names. GPU is "all", or numbers such as "0,1".
	Device []string `flag:"device"`
	GPU    string   `flag:"gpu"`
	// Home keeps HOME between runs. It is "project" or a directory.
	Home    string `flag:"home"`
	Workdir string `flag:"workdir"`

	Image string `flag:"image"`
	// Pull says when to fetch Image: "missing", which is the default, "never" or "always".
	Pull   string `flag:"pull"`
	Rootfs string `flag:"rootfs"`
	User   string `flag:"user"`
	// Env has "NAME=VALUE", or "NAME" to pass the caller's value on.
	Env     []string `flag:"env"`
	EnvFile []string `flag:"env-file"`

	// Net is "none" or "host".
	Net       string   `flag:"net"`
	AllowHost []string `flag:"allow-host"`
	DenyHost  []string `flag:"deny-host"`
	// AllowHTTP has rules such as "GET example.com/docs/**".
	AllowHTTP []string `flag:"allow-http"`
	// Secret has "NAME@HOST". The command gets a placeholder for the caller's $NAME, and HOST gets the value.
	Secret []string `flag:"secret"`
	NetLog string   `flag:"net-log"`
	// Publish has "PORT" or "HOSTPORT:PORT".
	Publish []string `flag:"publish"`

	Memory    string        `flag:"memory"`
	Pids      int           `flag:"pids"`
	CPUs      float64       `flag:"cpus"`
	Disk      string        `flag:"disk"`
	Timeout   time.Duration `flag:"timeout"`
	CPUTime   time.Duration `flag:"cpu-time"`
	MaxOutput string        `flag:"max-output"`

	// Isolation is "auto", "namespaces" or "landlock".
	Isolation string `flag:"isolation"`
	Seccomp   string `flag:"seccomp"`
	// Strict refuses to run rather than enforce a protection by a weaker method.
	Strict bool `flag:"strict"`
	// Why fills in [Result.Denied].
	Why bool `flag:"why"`

	// Flags are added after the others as they are, such as "--strict=false".
	Flags []string `flag:"*"`
}

// RunOptions are those of a single run.
type RunOptions struct {
	Policy
	// Apply says when to write the changes in Cow to the host: "never", "success", "always", "ask" or "keep".
	Apply      string `flag:"apply"`
	Entrypoint string `flag:"entrypoint"`

	// Stdin is the command's input, which is otherwise empty. The call does not wait for its end.
	// A Read that is still blocked when the command has ended is left behind, and its data is dropped.
	Stdin io.Reader
	// Stdout and Stderr get the output as it comes, on the calling goroutine. A stream without a writer is kept in the result.
	Stdout, Stderr io.Writer
}

// BoxOptions are those of a new box. The policy's Timeout, CPUTime and MaxOutput apply to each command.
type BoxOptions struct {
	Policy
	IdleTimeout time.Duration `flag:"idle-timeout"`
	// OnIdle is what IdleTimeout does: "stop" or "remove".
	OnIdle string        `flag:"on-idle"`
	TTL    time.Duration `flag:"ttl"`
	// Label has "KEY=VALUE" or "KEY".
	Label []string `flag:"label"`
	// MaxBoxes is LOCKRUN_MAX_BOXES for this call.
	MaxBoxes int
}

// UpdateOptions are the changes that [Box.Update] makes. Lists are added to the box's own. [NoLimit], or the size "0", lifts a limit.
type UpdateOptions struct {
	Memory      string        `flag:"memory"`
	Pids        int           `flag:"pids"`
	CPUs        float64       `flag:"cpus"`
	Disk        string        `flag:"disk"`
	Timeout     time.Duration `flag:"timeout"`
	CPUTime     time.Duration `flag:"cpu-time"`
	MaxOutput   string        `flag:"max-output"`
	IdleTimeout time.Duration `flag:"idle-timeout"`
	OnIdle      string        `flag:"on-idle"`
	// TTL counts from now.
	TTL     time.Duration `flag:"ttl"`
	Label   []string      `flag:"label"`
	Unlabel []string      `flag:"unlabel"`

	// These take effect when the box next starts.
	Read     []string `flag:"read"`
	Write    []string `flag:"write"`
	ReadTry  []string `flag:"read-try"`
	WriteTry []string `flag:"write-try"`
	Cow      []string `flag:"cow"`
	Hide     []string `flag:"hide"`
	Protect  []string `flag:"protect"`
	Expose   []string `flag:"expose"`
	Tmpfs    []string `flag:"tmpfs"`
	Unshare  []string `flag:"unshare"`
}
