package mcpserver

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/pelletier/go-toml/v2"

	lockrun "github.com/lockrun/lockrun/clients/go"
	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/sys/display"
)

const (
	defaultTimeout   = 2 * time.Minute
	longestTimeout   = 24 * time.Hour
	defaultMaxOutput = "32K"
	// listedValues is how many of an option's values a model is told.
	listedValues = 20
)

// boxPolicy is the part of a box's policy that the tools heed, or tell the model about.
type boxPolicy struct {
	Read, Write, Cow, Hide []string
	Repo, Image            string
	Net                    string
	AllowHost              []string `toml:"allow-host"`
	AllowHTTP              []string `toml:"allow-http"`
	Secret                 []string
	Memory, Timeout        string
	MaxOutput              string `toml:"max-output"`

	// workdir is the working directory as the file verbs and diff name it, and startDir as a command sees it. They differ without namespaces.
	workdir, startDir string
	hasNamespaces     bool
	// timeout is 0 if the operator set none.
	timeout time.Duration
	// maxText limits the text of an answer, in bytes.
	maxText int
}

func readPolicy(info *lockrun.BoxInfo) (*boxPolicy, error) {
	p := &boxPolicy{workdir: info.Workdir, startDir: info.Workdir, hasNamespaces: info.Enforced.Isolation == policy.IsolationNamespaces}
	if hostpath.Within(info.Workdir, info.Dir) {
		p.workdir = "/workspace"
	}
	err := toml.Unmarshal([]byte(info.Policy), p)
	if err == nil && p.Timeout != "" {
		p.timeout, err = policy.ParseDuration(p.Timeout)
	}
	p.MaxOutput = cmp.Or(p.MaxOutput, defaultMaxOutput)
	maxText, sizeErr := policy.ParseSize(p.MaxOutput)
	if err = cmp.Or(err, sizeErr); err != nil {
		return nil, fmt.Errorf("read the policy of the box %s: %w", info.Name, err)
	}
	p.maxText = int(maxText)
	return p, nil
}

// isSamePolicy compares two policy files, apart from their comments and from "why", which allows and refuses nothing.
func isSamePolicy(first, second string) bool {
	var firstKeys, secondKeys map[string]any
	err := errors.Join(toml.Unmarshal([]byte(first), &firstKeys), toml.Unmarshal([]byte(second), &secondKeys))
	delete(firstKeys, "why")
	delete(secondKeys, "why")
	return err == nil && reflect.DeepEqual(firstKeys, secondKeys)
}

// timeoutFor returns the timeout of a call that asks for that many seconds, or with 0 for the default.
// A command's own timeout would replace the box's, so this is what keeps it within the operator's.
func (p *boxPolicy) timeoutFor(seconds float64) (time.Duration, error) {
	switch {
	case seconds < 0:
		return 0, errors.New("timeout must be a number of seconds above zero")
	case seconds == 0:
		return cmp.Or(p.timeout, defaultTimeout), nil
	}
	longest := cmp.Or(p.timeout, longestTimeout)
	asked := time.Duration(min(seconds, longest.Seconds()) * float64(time.Second))
	return min(max(asked, time.Millisecond), longest), nil
}

// timeoutAdvice says what a model can do after a timeout. lockrun's own line is for the operator.
func (p *boxPolicy) timeoutAdvice(timeout time.Duration) string {
	if timeout == p.timeout {
		return fmt.Sprintf("the operator allows no timeout above %v", timeout)
	}
	return "give this tool a larger timeout, or use start_job"
}

func (p *boxPolicy) allowsNetwork() bool {
	return p.Net == policy.NetHost || len(p.AllowHost)+len(p.AllowHTTP)+len(p.Secret) > 0
}

// instructions tell a model what it can do in the box.
func (p *boxPolicy) instructions(o Options) string {
	lines := []string{
		"These tools work in one Linux sandbox. Commands start in " + p.startDir + ", and relative paths are resolved from there.",
		"Files stay between calls, and are deleted when this connection ends.",
		p.describeFiles(),
		p.describeNetwork(),
	}
	if o.Name != "" {
		lines[1] = "Files stay between calls, and between connections."
	}
	if len(p.Cow) > 0 && o.AllowApply {
		lines = append(lines, "Changes to a copy reach the host only when you call apply.")
	} else if len(p.Cow) > 0 {
		lines = append(lines, "No tool writes changes in a copy to the host; diff can show them as a patch.")
	}
	if p.Memory != "" {
		lines = append(lines, "All processes together have "+p.Memory+" of memory.")
	}
	if p.timeout > 0 {
		lines = append(lines, fmt.Sprintf("No command, cell or job can run longer than %v.", p.timeout))
	}
	return strings.Join(append(lines, `Lines that start with "lockrun:" say what the sandbox refused. `+
		"The options that they name are the operator's, and no tool can change them, so ask the user if you need one."), "\n")
}

func (p *boxPolicy) describeFiles() string {
	text := "The host's system directories are read-only here."
	if p.Image != "" {
		text = "The system is the image " + p.Image + "."
	}
	temporary := "$TMPDIR"
	if p.hasNamespaces {
		temporary = "/tmp"
	}
	return text + " $HOME and " + temporary + " are writable." + p.describeWritableShares() +
		describeList("Writable copies of the host's directories", p.Cow) +
		describeList("Shared read-only", p.Read) +
		describeList("Hidden", p.Hide) +
		" The host's other files are not available."
}

func (p *boxPolicy) describeWritableShares() string {
	shares := p.Write
	if p.Repo != "" {
		shares = append([]string{p.Repo}, shares...)
	}
	return describeList("Shared with the host, so that a write reaches it at once, and diff and rollback leave it out", shares)
}

func (p *boxPolicy) describeNetwork() string {
	switch {
	case p.Net == policy.NetHost:
		return "The sandbox has the host's network."
	case !p.allowsNetwork():
		return "There is no network, except for the sandbox's own loopback."
	}
	return "The network is restricted." + describeList("Allowed", slices.Concat(p.AllowHost, p.AllowHTTP)) +
		describeList("Variables that stand for a secret, each with the allowed host that gets its value", p.Secret)
}

func describeList(title string, values []string) string {
	if len(values) == 0 {
		return ""
	}
	return " " + title + ": " + display.List(values, listedValues, display.Printable) + "."
}
