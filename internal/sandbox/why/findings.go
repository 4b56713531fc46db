package why

import (
	"cmp"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/lockrun/lockrun/internal/event"
)

// maxFindings bounds those of each likelihood, so that probes cannot crowd out the cause.
const maxFindings = 200

// finding is an access that the sandbox refused.
type finding struct {
	kind   event.DenialKind
	target string
	// cure is nil if no option would allow it.
	cure cure
	// includedIn is a cure of another finding's that would conflict with this one's, as -w DIR does with -r DIR.
	includedIn      cure
	reason, warning string
	likelihood      likelihood
	// isNamed is set if the caller's command line has the target, and isProbe if it only asked whether that exists.
	isNamed, isProbe bool
	// time counts up with each refusal.
	time int
}

func newFinding(a access, target string) *finding {
	return &finding{kind: a.kind(), target: target, likelihood: likelihoodOf(a), isProbe: a.isProbe()}
}

type findingKey struct {
	kind   event.DenialKind
	target string
}

// findings has one finding for each kind and target. Any goroutine may call its methods.
type findings struct {
	mutex  sync.Mutex
	byKey  map[findingKey]*finding
	counts [likely + 1]int
	time   int

	isLookupOptional atomic.Bool
}

// add ignores nil.
func (f *findings) add(found *finding) {
	if found == nil || found.likelihood == routine {
		return
	}
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.time++
	key := findingKey{found.kind, found.target}
	if known := f.byKey[key]; known != nil && known.likelihood >= found.likelihood {
		known.time = f.time
	} else if f.counts[found.likelihood] < maxFindings {
		if f.byKey == nil {
			f.byKey = map[findingKey]*finding{}
		}
		found.time, f.byKey[key] = f.time, found
		f.counts[found.likelihood]++
	}
}

func (f *findings) remove(kind event.DenialKind, target string) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.removeLocked(findingKey{kind, target})
}

func (f *findings) removeLocked(key findingKey) {
	if known := f.byKey[key]; known != nil {
		f.counts[known.likelihood]--
		delete(f.byKey, key)
	}
}

// noteCreated forgets a path that the command has now made in its private space, as programs do with their caches.
func (f *findings) noteCreated(path string) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.removeLocked(findingKey{event.DeniedWrite, path})
	if known := f.byKey[findingKey{event.DeniedRead, path}]; known != nil && (!known.isNamed || known.isProbe) {
		f.removeLocked(findingKey{event.DeniedRead, path})
	}
}

// noteExecuted demotes the programs of a name, now that a search of PATH has found another.
func (f *findings) noteExecuted(name string) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	for key, found := range f.byKey {
		if key.kind == event.DeniedExecute && !found.isNamed && filepath.Base(key.target) == name {
			f.counts[found.likelihood]--
			found.likelihood = lastResort
			f.counts[lastResort]++
		}
	}
}

// worthTelling returns copies of the findings to report. Of those that are equally likely, the latest
// comes first, since a program usually stops soon after the refusal that it cannot do without.
func (f *findings) worthTelling(failed bool) (chosen []finding) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	least := seen
	if failed && f.counts[possible]+f.counts[seen]+f.counts[likely] > 0 {
		least = possible
	} else if failed {
		least = lastResort
	}
	for _, found := range f.byKey {
		// A program that cannot write a path often looks at it next.
		isWritten := found.isProbe && found.kind == event.DeniedRead && f.byKey[findingKey{event.DeniedWrite, found.target}] != nil
		if found.likelihood >= least && !isWritten {
			chosen = append(chosen, *found)
		}
	}
	slices.SortFunc(chosen, func(a, b finding) int {
		return cmp.Or(cmp.Compare(b.likelihood, a.likelihood), cmp.Compare(b.time, a.time))
	})
	return chosen
}
