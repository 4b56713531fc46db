package event

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/lockrun/lockrun/internal/sys/display"
)

// DenialKind says what kind of access was refused.
type DenialKind string

// The kinds of denial.
const (
	DeniedRead    DenialKind = "read"
	DeniedWrite   DenialKind = "write"
	DeniedExecute DenialKind = "execute"
	DeniedNetwork DenialKind = "network"
	DeniedSyscall DenialKind = "syscall"
)

// Denial is an access that --why saw the sandbox refuse, and an entry of the result's "denied".
type Denial struct {
	Kind   DenialKind `json:"kind"`
	Target string     `json:"target"`
	// Option would allow the access, and is quoted for a shell. It is empty if no option would.
	Option string `json:"option"`
	// Reason is empty if the target is simply not shared or not allowed.
	Reason string `json:"reason,omitempty"`
	// Warning is set if Option would give the command credentials, or a way out of the sandbox.
	Warning string `json:"warning,omitempty"`
	// IncludedIn is another denial's option, which allows this access too and must not be combined with Option.
	IncludedIn string `json:"included_in,omitempty"`
}

// The options that [DescribeDenials] does not simply add to its last line.
const (
	// OptionSeccomp needs a file that the user must write.
	OptionSeccomp = "--seccomp FILE"
	// OptionHostNetwork cannot be combined with --allow-host, which is narrower.
	OptionHostNetwork = "--net host"
	// OptionExpose undoes a protection that someone asked for.
	OptionExpose = "--expose"
)

// The reasons for a denial.
const (
	ReasonHidden          = "it is hidden"
	ReasonProtected       = "it is protected"
	ReasonGitProtected    = "git on the host would run what is written there"
	ReasonLockrunsOwn     = "it is lockrun's own, or holds its settings"
	ReasonRefusedOnHost   = "you have no such access outside the sandbox either"
	ReasonCannotBeShared  = "no share can give that"
	ReasonReadShare       = "-r shares it, and wins over -w, so remove that too"
	ReasonCowOriginal     = "without namespaces, --cow gives the command a copy in another place"
	ReasonNeedsNamespaces = "that needs namespaces"
	ReasonNotTCP          = "only TCP can leave the sandbox's own network"
	ReasonAbstractSocket  = "the host's abstract sockets are never shared"
	ReasonAlwaysRefused   = "no seccomp profile can allow that"
)

// WarnOfCredentials words a [Denial.Warning] for a path that holds credentials.
func WarnOfCredentials(path string) string {
	return "that exposes " + display.AbbreviatePath(path) + ", which may hold credentials"
}

// WarnOfSocket words a [Denial.Warning] for a socket of the host's.
func WarnOfSocket(path string) string {
	return "whatever listens at " + display.AbbreviatePath(path) + " then acts for the command, outside the sandbox, with its own credentials"
}

// WarnOfSystemWrite words a [Denial.Warning] for a system directory that would be writable.
func WarnOfSystemWrite() string { return "the command could then change the host's own system" }

// WarnOfGitHooks words a [Denial.Warning] for a git directory that would be writable.
func WarnOfGitHooks(dir string) string {
	return "the command could then plant hooks in " + display.AbbreviatePath(dir) + ", which git on the host runs"
}

// DescribeDenials returns a line for each option, in the order of the denials, and then one with the options to add.
func DescribeDenials(denied []Denial, inBox bool) (lines []Event) {
	var groups []deniedAlike
	for _, denial := range denied {
		if i := slices.IndexFunc(groups, func(group deniedAlike) bool { return group.fits(denial) }); i >= 0 {
			groups[i] = append(groups[i], denial)
		} else {
			groups = append(groups, deniedAlike{denial})
		}
	}
	for _, group := range groups {
		lines = append(lines, group)
	}
	if options := optionsToAdd(denied); len(options) > 0 {
		lines = append(lines, addOptions{options, inBox})
	}
	return lines
}

func optionsToAdd(denied []Denial) []string {
	var options, exposing []string
	for _, denial := range denied {
		switch option := cmp.Or(denial.IncludedIn, denial.Option); {
		case option == "" || option == OptionSeccomp || slices.Contains(options, option) || slices.Contains(exposing, option):
		case strings.HasPrefix(option, OptionExpose):
			exposing = append(exposing, option)
		default:
			options = append(options, option)
		}
	}
	if len(options) == 0 {
		return exposing
	}
	if slices.ContainsFunc(options, func(option string) bool { return strings.HasPrefix(option, "--allow-host") }) {
		return slices.DeleteFunc(options, func(option string) bool { return option == OptionHostNetwork })
	}
	return options
}

// deniedAlike is the denials that differ only in their targets.
type deniedAlike []Denial

func (e deniedAlike) fits(denial Denial) bool {
	denial.Target = e[0].Target
	return denial == e[0]
}

func (e deniedAlike) Message() string {
	const namedTargets = 3
	var targets []string
	for _, denial := range e {
		targets = append(targets, denial.Target)
	}
	first := e[0]
	action := map[DenialKind]string{
		DeniedRead: "reading", DeniedWrite: "writing", DeniedExecute: "running", DeniedNetwork: "reaching", DeniedSyscall: "the system call",
	}[first.Kind]
	line := fmt.Sprintf("denied %s %s", action, display.List(targets, namedTargets, display.AbbreviatePath))
	if first.Reason != "" {
		line += ": " + first.Reason
	}
	if first.Option == OptionSeccomp {
		line += "; allow it in a profile for " + first.Option
	} else if first.Option != "" {
		line += "; allow it with " + first.Option
	}
	if first.Warning != "" {
		line += " (warning: " + first.Warning + ")"
	}
	return line
}

// addOptions is the last line. Its words have no dash, colon or quote, so that a program can find where the options begin.
type addOptions struct {
	options []string
	inBox   bool
}

func (e addOptions) Message() string {
	if e.inBox {
		return "to allow this, create the box with: " + strings.Join(e.options, " ")
	}
	return "to allow this, add: " + strings.Join(e.options, " ")
}

// TryWhy follows a failure on a terminal.
type TryWhy struct{}

func (TryWhy) Message() string {
	return "to see whether the sandbox refused the command something, run it with --why"
}

// KeeperLacksWhy follows a command with --why in a box that an earlier release started.
type KeeperLacksWhy struct{}

func (KeeperLacksWhy) Message() string {
	return "--why had no effect, since an older lockrun started this box; stop the box and start it again"
}
