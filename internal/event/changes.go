package event

import (
	"fmt"

	"github.com/lockrun/lockrun/internal/sys/display"
)

// UnfinishedApply says that an earlier apply to a directory was interrupted. Its changes are kept under ID.
// Selection has the options with which it chose a part of them, each followed by a space.
type UnfinishedApply struct{ Dir, ID, Selection string }

func (e UnfinishedApply) Message() string {
	return fmt.Sprintf("an earlier apply to %s was cut short: finish it with `lockrun changes apply %s%s`", e.Dir, e.Selection, e.ID)
}

// PathsLeftInPlace names the host's files that stay although the sandbox removed or renamed their directory.
// Paths are relative to Dir.
type PathsLeftInPlace struct {
	Dir   string
	Paths []string
}

func (e PathsLeftInPlace) Message() string {
	return fmt.Sprintf("left in %s, since the sandbox could not see or move them: %s", display.AbbreviatePath(e.Dir), display.ListPaths(e.Paths))
}

// CowOutcome is what a single run did with the changes in its --cow shares.
type CowOutcome int

// The outcomes.
const (
	CowNotAskedToApply CowOutcome = iota
	CowNotAppliedAfterFailure
	CowApplied
	CowNotAppliedYet
)

// CowChangesFollow heads the list of one directory's changes.
type CowChangesFollow struct {
	Dir     string
	Outcome CowOutcome
}

func (e CowChangesFollow) Message() string {
	outcome := "applied"
	switch e.Outcome {
	case CowNotAskedToApply:
		outcome = "not applied; --apply success or --apply always writes them"
	case CowNotAppliedAfterFailure:
		outcome = "not applied, since the command failed"
	case CowNotAppliedYet:
		outcome = "not applied yet"
	}
	return "changes in " + e.Dir + " (" + outcome + "):"
}

// CowChangeListed is one line of that list, as lockrun changes would print it.
type CowChangeListed struct{ Change fmt.Stringer }

func (e CowChangeListed) Message() string { return e.Change.String() }

// CowChangesOmitted ends a list that is too long for stderr. ListsAll names the way to see every path.
type CowChangesOmitted struct {
	Count    int
	ListsAll string
}

func (e CowChangesOmitted) Message() string {
	return fmt.Sprintf("and %d more; %s lists all", e.Count, e.ListsAll)
}

// CowChangesFolded ends a list in which one line stands for a whole directory. Option would list every path.
type CowChangesFolded struct{ Option string }

func (e CowChangesFolded) Message() string {
	return "a line with a count stands for a directory's changes; " + e.Option + " lists every path"
}

// HostWouldRun names the changed files that the host's programs run by themselves.
type HostWouldRun struct{ Paths []string }

func (e HostWouldRun) Message() string {
	return "the host's git, editors, shells or agents run these by themselves: " + display.ListPaths(e.Paths)
}

// ChangesKept says that a single run stored its changes under ID. Why is set if it meant to ask about them and got no answer.
type ChangesKept struct{ ID, Why string }

func (e ChangesKept) Message() string {
	text := fmt.Sprintf("the changes are kept: see `lockrun changes show --patch %s`, then `lockrun changes apply %[1]s` or `lockrun changes discard %[1]s`", e.ID)
	if e.Why != "" {
		return e.Why + ", so " + text
	}
	return text
}

// ChangesAnswered says what became of the changes after the user was asked.
type ChangesAnswered struct{ Applied bool }

func (e ChangesAnswered) Message() string {
	if e.Applied {
		return "the changes were applied"
	}
	return "the changes were discarded"
}

// ChangesRemain follows the apply of a part. Command is the one that writes the rest.
type ChangesRemain struct {
	Count   int
	Command string
}

func (e ChangesRemain) Message() string {
	return fmt.Sprintf("changes not applied yet: %d; `%s` writes them", e.Count, e.Command)
}

// ApplyQuestion is the question of --apply ask.
type ApplyQuestion struct{}

func (ApplyQuestion) Message() string {
	return "apply the changes? [y]es, [n]o and discard them, [k]eep them for later, show the [p]atch, [l]ist every path:"
}

// PatchIsFolded ends a patch that leaves out the folded directories of the kept changes with this ID.
type PatchIsFolded struct{ ID string }

func (e PatchIsFolded) Message() string {
	return "this patch leaves out the folded directories; `lockrun changes show --patch " + e.ID + "` has them too"
}
