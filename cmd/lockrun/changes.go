package main

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/pflag"

	"github.com/lockrun/lockrun/internal/changes"
	"github.com/lockrun/lockrun/internal/sys/display"
)

const changesHelp = `Changes to a --cow directory that were kept because applying them met a
conflict, an error or a kill.

  lockrun changes ls [--json]
  lockrun changes show [ID] [--patch | --json]   the changes and their conflicts
  lockrun changes apply [ID] [--force] [--json]  apply what is left of them
  lockrun changes discard [ID] [--json]          forget them

ID can be left out when there is only one. --patch prints a unified diff from the
host's files as they are now. --force overwrites what the host changed meanwhile.
`

// changesMain is `lockrun changes`.
func changesMain(args []string) int {
	if len(args) == 0 {
		args = []string{"ls"}
	}
	verb := args[0]
	flags := newFlagSet("changes")
	asJSON := flags.Bool("json", false, "")
	var patch, force bool
	maxArgs := 1
	switch verb {
	case "help", "--help", "-h":
		fmt.Print(changesHelp)
		return 0
	case "ls":
		maxArgs = 0
	case "show":
		flags.BoolVar(&patch, "patch", false, "")
	case "apply":
		flags.BoolVarP(&force, "force", "f", false, "")
	case "discard":
	default:
		return statusOf(fmt.Errorf("changes: unknown verb %q; want ls, show, apply or discard", verb))
	}
	err := flags.Parse(args[1:])
	switch {
	case errors.Is(err, pflag.ErrHelp):
		fmt.Print(changesHelp)
		return 0
	case err != nil:
	case flags.NArg() > maxArgs:
		err = fmt.Errorf("unexpected %q", flags.Arg(maxArgs))
	case patch && *asJSON:
		err = errors.New("--patch and --json exclude each other")
	}
	if err != nil {
		return statusOf(fmt.Errorf("changes %s: %w; see `lockrun changes --help`", verb, err))
	}
	if verb == "ls" {
		return statusOf(listKeptChanges(*asJSON))
	}
	id := flags.Arg(0)
	if flags.NArg() == 0 {
		if id, err = onlyKeptID(); err != nil {
			return statusOf(err)
		}
	}
	switch {
	case patch:
		err = changes.PatchKept(os.Stdout, id)
	case verb == "show":
		err = showKeptChanges(id, *asJSON)
	case verb == "apply":
		err = applyKeptChanges(id, force, *asJSON)
	default:
		if err = changes.Discard(id); err == nil && *asJSON {
			err = printJSON(map[string]string{"id": id}, "  ")
		}
	}
	return statusOf(err)
}

func onlyKeptID() (string, error) {
	list, err := changes.ListKept()
	switch {
	case err != nil:
		return "", err
	case len(list) == 0:
		return "", changes.ErrNotKept
	case len(list) > 1:
		return "", fmt.Errorf("%d sets of changes are kept: give an id from `lockrun changes ls`", len(list))
	}
	return list[0].ID, nil
}

func listKeptChanges(asJSON bool) error {
	list, err := changes.ListKept()
	if err != nil {
		return err
	}
	if asJSON {
		return printJSON(list, "  ")
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "ID\tCREATED\tSTATE\tCHANGES\tDIRECTORY")
	for _, kept := range list {
		if kept.Error != "" {
			fmt.Fprintf(table, "%s\t-\t%s\t-\t%s\n", kept.ID, kept.State, printable(kept.Error))
			continue
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%d\t%s\n",
			kept.ID, kept.Created.Local().Format(time.DateTime), kept.State, kept.Count, printable(strings.Join(kept.Dirs, ", ")))
	}
	return table.Flush()
}

func showKeptChanges(id string, asJSON bool) error {
	details, err := changes.ShowKept(id)
	if err != nil {
		return err
	}
	if asJSON {
		return printJSON(details, "  ")
	}
	out := bufio.NewWriter(os.Stdout)
	printKeptChanges(out, details.Changes)
	for _, path := range details.Conflicts {
		fmt.Fprintln(out, "conflict:", display.QuotePath(path))
	}
	if details.Error != "" {
		fmt.Fprintln(out, "cannot be applied:", printable(details.Error))
	}
	return out.Flush()
}

func applyKeptChanges(id string, force, asJSON bool) error {
	notices := changes.LeftInPlace(id)
	list, err := changes.ApplyKept(id, force)
	if err == nil {
		for _, notice := range notices {
			say.Emit(notice)
		}
	}
	if asJSON && list != nil {
		report := struct {
			ID        string           `json:"id"`
			Applied   bool             `json:"applied"`
			Changes   []changes.Change `json:"changes"`
			Conflicts []string         `json:"conflicts"`
		}{id, err == nil, list, []string{}}
		if kept, found := errors.AsType[*changes.KeptError](err); found {
			report.Conflicts = append(report.Conflicts, kept.Conflicts...)
		}
		return errors.Join(err, printJSON(report, "  "))
	}
	if err != nil {
		return err
	}
	out := bufio.NewWriter(os.Stdout)
	printKeptChanges(out, list)
	return out.Flush()
}

func printKeptChanges(out *bufio.Writer, list []changes.Change) {
	for i, change := range list {
		if i == 0 || change.Dir != list[i-1].Dir {
			fmt.Fprintf(out, "in %s:\n", display.QuotePath(change.Dir))
		}
		fmt.Fprintln(out, change)
	}
}
