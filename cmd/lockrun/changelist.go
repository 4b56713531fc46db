package main

import (
	"bufio"
	"fmt"
	"os"
	"slices"

	"github.com/lockrun/lockrun/internal/changes"
	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/sys/display"
	"github.com/lockrun/lockrun/internal/sys/stdio"
)

// listing is how a verb prints a list of changes.
type listing struct {
	// all folds nothing, and byDir heads each shared directory's changes with its name.
	all, byDir bool
	// isReport says that other lines can follow the changes on stdout, such as notes.
	isReport bool
	notes    []string
}

// printChanges writes a list to stdout. Unless that is a terminal, a program may be taking the rest of each line for a path.
// Then only generated directories are folded, and the files that the host would run are named apart from the list.
func printChanges(list []changes.Change, how listing) error {
	forPerson := stdio.IsTerminal(1)
	folding := changes.FoldGenerated
	if how.all {
		folding = changes.FoldNothing
	} else if forPerson {
		folding = changes.FoldLarge
	}
	out := bufio.NewWriter(os.Stdout)
	lines := changes.Fold(list, folding)
	for i, line := range lines {
		if how.byDir && (i == 0 || line.Dir != lines[i-1].Dir) {
			fmt.Fprintf(out, "in %s:\n", display.QuotePath(line.Dir))
		}
		if forPerson {
			fmt.Fprintln(out, line)
		} else {
			fmt.Fprintln(out, line.Unmarked())
		}
	}
	if marked := changes.RunByHost(list); how.isReport && !forPerson {
		for _, path := range marked {
			fmt.Fprintln(out, "runs on the host:", display.QuotePath(path))
		}
	} else if len(marked) > 0 && !forPerson {
		defer events.Emit(event.HostWouldRun{Paths: marked})
	}
	for _, note := range how.notes {
		fmt.Fprintln(out, note)
	}
	if slices.ContainsFunc(lines, changes.Line.IsFolded) {
		defer events.Emit(event.CowChangesFolded{Option: "--all"})
	}
	return out.Flush()
}
