package gate

import (
	"fmt"
	"strings"
	"sync"

	"github.com/lockrun/lockrun/internal/network/rule"
)

// maxReports bounds what a sandbox can make lockrun print and remember, of each kind.
const maxReports = 100

// Refusal is an entry of the result's refused. Its text is printable ASCII.
type Refusal struct {
	Destination string `json:"destination"`
	// Option would allow it. It is empty if none would.
	Option string `json:"option"`
	// Reason is empty if the destination is simply not on the list.
	Reason string `json:"reason,omitempty"`
}

// String is the line for the user.
func (r Refusal) String() string {
	line := "refused " + r.Destination
	if r.Reason != "" {
		line += ": " + r.Reason
	}
	if r.Option != "" {
		line += "; allow it with " + r.Option
	}
	return line
}

// Error makes a refusal the outcome of a dial.
func (r Refusal) Error() string { return r.String() }

func notListed(to rule.Destination) Refusal {
	if to.Name == "" && rule.ClassOf(to.Addr) == rule.Unusable {
		return Refusal{Destination: to.String(), Reason: "it is " + string(rule.Unusable)}
	}
	return Refusal{Destination: to.String(), Option: optionFor(to)}
}

// optionFor can be pasted into a shell.
func optionFor(to rule.Destination) string {
	if text := to.String(); strings.HasPrefix(text, "[") {
		return "--allow-host '" + text + "'"
	}
	return "--allow-host " + to.String()
}

func unknownName(name string) Refusal {
	if rule.IsName(name) {
		return notListed(rule.Destination{Name: name})
	}
	return Refusal{Destination: fmt.Sprintf("%+q", name), Reason: "it is not a host's name"}
}

// reports tells the user of each thing once.
type reports struct {
	mutex            sync.Mutex
	refused          func(Refusal)
	failed           func(string)
	refusals, faults map[string]bool
}

func newReports(config Config) *reports {
	return &reports{refused: config.Refused, failed: config.Failed, refusals: map[string]bool{}, faults: map[string]bool{}}
}

func (r *reports) refuse(refusal Refusal) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if r.refused == nil || r.refusals[refusal.Destination] || len(r.refusals) > maxReports {
		return
	}
	if r.refusals[refusal.Destination] = true; len(r.refusals) > maxReports {
		refusal = Refusal{Destination: "further destinations", Reason: fmt.Sprintf("only the first %d are named", maxReports)}
	}
	r.refused(refusal)
}

func (r *reports) fail(line string) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if r.failed != nil && !r.faults[line] && len(r.faults) < maxReports {
		r.faults[line] = true
		r.failed(line)
	}
}

// Forget lets each destination be reported once more.
func (g *Gate) Forget() { g.reports.forget() }

func (r *reports) forget() {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	clear(r.refusals)
	clear(r.faults)
}
