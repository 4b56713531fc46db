package lockrun

import (
	"encoding/json"
	"strings"
)

// Result is how a command ended.
type Result struct {
	// ExitCode is the command's status, 128 plus a signal's number, 124 after a timeout, or 126 or 127 for a program that cannot be run.
	ExitCode int `json:"exit_code"`
	// Reason is "exit", "signal", "timeout", "cpu-time", "oom" or "setup".
	Reason string `json:"reason"`
	// Signal is the number of the signal that ended the command, or 0.
	Signal int `json:"signal"`
	// Error says why the program could not be run, or which verb killed it.
	Error string `json:"error"`

	// Stdout and Stderr are the command's bytes, unless a writer took them.
	Stdout []byte `json:"-"`
	Stderr []byte `json:"-"`
	// Messages are lockrun's own lines, such as which option would have allowed something. The command cannot forge one.
	Messages        []string `json:"-"`
	OutputTruncated bool     `json:"output_truncated"`

	WallMillis      float64 `json:"wall_ms"`
	CPUMillis       float64 `json:"cpu_ms"`
	PeakMemoryBytes int64   `json:"peak_memory_bytes"`
	// LimitsReached has the flag's name for each limit that the command was seen to reach.
	LimitsReached []string  `json:"limits_reached"`
	Refused       []Refusal `json:"refused"`
	// Denied is what the option Why found, with the likeliest cause of a failure first.
	Denied []Denial `json:"denied"`

	// Changes are those in the Cow directories. Applied is set if they were written to the host, and Kept is their id if they were stored.
	Changes []Change `json:"changes"`
	Applied bool     `json:"applied"`
	Kept    string   `json:"kept"`

	Enforced Enforced `json:"enforced"`
	// Degraded describes each protection that a weaker method enforced.
	Degraded []string `json:"degraded"`

	pieces []piece
}

// Err returns a [*CommandError] unless the command exited with 0.
func (r *Result) Err() error {
	if r.ExitCode == 0 {
		return nil
	}
	return &CommandError{r}
}

// Output returns stdout and stderr in the order of their lines, and then lockrun's messages, as one text for a model to read.
// It is valid UTF-8, but is not escaped for a terminal.
func (r *Result) Output() string {
	var text strings.Builder
	add := func(part string) {
		if text.Len() > 0 && !strings.HasSuffix(text.String(), "\n") {
			text.WriteByte('\n')
		}
		text.WriteString(string([]rune(part))) // each invalid byte becomes U+FFFD
	}
	stdout, stderr := r.Stdout, r.Stderr
	for _, piece := range r.pieces {
		stream := &stdout
		if piece.isStderr {
			stream = &stderr
		}
		size := min(piece.size, len(*stream))
		add(string((*stream)[:size]))
		*stream = (*stream)[size:]
	}
	for _, message := range r.Messages {
		add("lockrun: " + message + "\n")
	}
	return text.String()
}

// Enforced is what confined a command.
type Enforced struct {
	Isolation   string `json:"isolation"`
	LandlockABI int    `json:"landlock_abi"`
	Seccomp     bool   `json:"seccomp"`
	// Limits is "cgroup2", "cgroup1", "rlimit" or "sampling".
	Limits string `json:"limits"`
}

// Refusal is a destination on the network that was refused. Option would allow it.
type Refusal struct {
	Destination string `json:"destination"`
	Option      string `json:"option"`
	Reason      string `json:"reason"`
}

// Denial is an access that the sandbox refused.
type Denial struct {
	// Kind is "read", "write", "execute", "network" or "syscall".
	Kind   string `json:"kind"`
	Target string `json:"target"`
	// Option would allow it, and is quoted for a shell. It is empty if no option would.
	Option     string `json:"option"`
	Reason     string `json:"reason"`
	Warning    string `json:"warning"`
	IncludedIn string `json:"included_in"`
}

// Change is a path that a sandbox changed.
type Change struct {
	// Kind is "added", "modified" or "deleted".
	Kind string `json:"kind"`
	// Path has the name's exact bytes, which need not be UTF-8.
	Path string `json:"path"`
	// Dir is the Cow directory on the host that the path belongs to, if any.
	Dir  string `json:"dir"`
	Type string `json:"type"`
	// RunsOnHost is set if the host's git, editor, shell or agent would run that file by itself.
	RunsOnHost bool `json:"runs_on_host"`
}

// UnmarshalJSON reads a change as lockrun prints it, where a path that is not UTF-8 has a key of its own.
func (c *Change) UnmarshalJSON(text []byte) error {
	type plain Change
	fields := struct {
		*plain
		PathBytes []byte `json:"path_bytes"`
	}{plain: (*plain)(c)}
	err := json.Unmarshal(text, &fields)
	if fields.PathBytes != nil {
		c.Path = string(fields.PathBytes)
	}
	return err
}
