package gate

import (
	"cmp"
	"sync"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/network/netlog"
	"github.com/lockrun/lockrun/internal/network/rule"
)

// maxReports bounds the refusals, and separately the failures, that a sandbox can make lockrun print and remember.
const maxReports = 100

// Refusal is an entry of the result's "refused", and also the event that tells the user of it.
type Refusal = event.Refusal

// refusalError is the error of a dial that the allow-list forbids.
type refusalError struct{ event.Refusal }

func (e refusalError) Error() string { return e.Message() }

func notListed(to rule.Destination) event.Refusal {
	if to.Name == "" && rule.ClassOf(to.Addr) == rule.Unusable {
		return event.RefusedUnusable(to.String())
	}
	return event.RefusedUnlisted(to.String())
}

func unknownName(name string) event.Refusal {
	if rule.IsName(name) {
		return event.RefusedUnlisted(name)
	}
	return event.RefusedInvalidName(name)
}

// refuse tells the user of a refusal, and logs it as an entry of that type.
func (g *Gate) refuse(entryType string, to rule.Destination, refusal event.Refusal) {
	g.log.Add(to, netlog.Entry{Type: entryType, Reason: cmp.Or(refusal.Reason, "it is not on the allow-list")})
	g.reports.refuse(refusal)
}

func (g *Gate) refuseUnlisted(to rule.Destination) {
	refusal := notListed(to)
	if g.currentList().Denies(to) {
		refusal = event.RefusedDenied(to.String())
	}
	g.refuse(netlog.Connection, to, refusal)
}

func (g *Gate) refuseName(name string) {
	to, refusal := rule.Destination{Name: cmp.Or(name, ".")}, unknownName(name)
	if rule.IsName(name) && g.currentList().Denies(to) {
		refusal = event.RefusedDenied(name)
	}
	g.refuse(netlog.Lookup, to, refusal)
}

// reporter emits each refusal and each failure once, and one event at a time.
type reporter struct {
	mutex                    sync.Mutex
	events                   event.Sink
	refused, failureMessages map[string]bool
}

func newReporter(config Config) *reporter {
	return &reporter{events: config.Events, refused: map[string]bool{}, failureMessages: map[string]bool{}}
}

func (r *reporter) refuse(refusal event.Refusal) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	key := refusal.Destination + " " + refusal.Reason
	if r.refused[key] || len(r.refused) > maxReports {
		return
	}
	if r.refused[key] = true; len(r.refused) > maxReports {
		refusal = event.RefusedTooMany(maxReports)
	}
	r.events.Emit(refusal)
}

func (r *reporter) fail(failure event.Event) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if message := failure.Message(); !r.failureMessages[message] && len(r.failureMessages) < maxReports {
		r.failureMessages[message] = true
		r.events.Emit(failure)
	}
}

func (r *reporter) reset() {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	clear(r.refused)
	clear(r.failureMessages)
}

// Forget lets each destination be reported once more.
func (g *Gate) Forget() { g.reports.reset() }
