// Package review shows the user what a single run changed under --cow, and asks what is to become of that.
package review

import (
	"slices"

	"github.com/lockrun/lockrun/internal/changes"
	"github.com/lockrun/lockrun/internal/event"
)

// maxListed is how many lines a list has on stderr. Files that the host would run can take as many again.
const maxListed = 1000

// List emits the changes, folded. listsAll names the way to see every path.
func List(list []changes.Change, outcome event.CowOutcome, listsAll string, events event.Sink) {
	lines := changes.Fold(list, changes.FoldLarge)
	listed, dir := 0, ""
	for _, line := range lines {
		if listed >= 2*maxListed || listed >= maxListed && !line.RunsOnHost {
			continue
		}
		if line.Dir != dir {
			events.Emit(event.CowChangesFollow{Dir: line.Dir, Outcome: outcome})
		}
		events.Emit(event.CowChangeListed{Change: line})
		listed, dir = listed+1, line.Dir
	}
	if listed < len(lines) {
		events.Emit(event.CowChangesOmitted{Count: len(lines) - listed, ListsAll: listsAll})
	} else if slices.ContainsFunc(lines, changes.Line.IsFolded) {
		events.Emit(event.CowChangesFolded{Option: listsAll})
	}
}
