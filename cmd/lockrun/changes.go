package main

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/lockrun/lockrun/internal/changes"
	"github.com/lockrun/lockrun/internal/cli"
	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/sys/display"
)

// changesMain is `lockrun changes`.
func changesMain(args []string) int {
	if len(args) == 0 {
		args = []string{"ls"}
	}
	return groupMain(&cli.Changes, args, func(verb *cli.Command, args []string) int {
		return parseAndRun(verb, args, changesHandlers()[verb.Word()])
	})
}

func changesHandlers() map[string]func(*cli.Call) error {
	return map[string]func(*cli.Call) error{
		"ls": listKeptChanges, "show": onSet(showKeptChanges), "apply": onSet(applyKeptChanges), "discard": onSet(discardKeptChanges),
	}
}

// onSet passes a handler the id of the set that the call names, or else of the only one.
func onSet(handler func(call *cli.Call, id string) error) func(*cli.Call) error {
	return func(call *cli.Call) error {
		if len(call.Operands) > 0 {
			return handler(call, call.Operands[0])
		}
		id, err := changes.OnlyKeptID()
		if err != nil {
			return err
		}
		return handler(call, id)
	}
}

func discardKeptChanges(call *cli.Call, id string) error {
	if err := changes.Discard(id); err != nil || !call.Bool("json") {
		return err
	}
	return printJSON(map[string]string{"id": id})
}

func listKeptChanges(call *cli.Call) error {
	list, err := changes.ListKept()
	if err != nil {
		return err
	}
	if call.Bool("json") {
		return printJSON(list)
	}
	table := newTable()
	fmt.Fprintln(table, "ID\tCREATED\tSTATE\tCHANGES\tDIRECTORY")
	for _, kept := range list {
		if kept.Error != "" {
			fmt.Fprintf(table, "%s\t-\t%s\t-\t%s\n", kept.ID, kept.State, display.Printable(kept.Error))
			continue
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%d\t%s\n",
			kept.ID, kept.Created.Local().Format(time.DateTime), kept.State, kept.Count, display.Printable(strings.Join(kept.Dirs, ", ")))
	}
	return table.Flush()
}

func showKeptChanges(call *cli.Call, id string) error {
	if call.Bool("patch") && call.Bool("json") {
		return errors.New("changes show: --patch and --json exclude each other")
	} else if call.Bool("patch") {
		return changes.PatchKept(os.Stdout, id)
	}
	details, err := changes.ShowKept(id)
	if err != nil {
		return err
	}
	if call.Bool("json") {
		return printJSON(details)
	}
	var notes []string
	for _, path := range details.Conflicts {
		notes = append(notes, "conflict: "+display.QuotePath(path))
	}
	if details.Error != "" {
		notes = append(notes, "cannot be applied: "+display.Printable(details.Error))
	}
	return printChanges(details.Changes, listing{all: call.Bool("all"), byDir: true, isReport: true, notes: notes})
}

func applyKeptChanges(call *cli.Call, id string) error {
	notices := changes.LeftInPlace(id)
	list, left, err := changes.ApplyKeptPart(id, changes.Selection{Only: call.Values("only"), Except: call.Values("except")}, call.Bool("force"), events)
	if err == nil {
		for _, notice := range notices {
			events.Emit(notice)
		}
		if left > 0 {
			defer events.Emit(event.ChangesRemain{Count: left, Command: "lockrun changes apply " + id})
		}
	}
	if call.Bool("json") && list != nil {
		report := struct {
			ID        string           `json:"id"`
			Applied   bool             `json:"applied"`
			Changes   []changes.Change `json:"changes"`
			Conflicts []string         `json:"conflicts"`
			Remaining int              `json:"remaining,omitempty"`
		}{id, err == nil, list, []string{}, left}
		if kept, found := errors.AsType[*changes.KeptError](err); found {
			report.Conflicts = append(report.Conflicts, kept.Conflicts...)
		}
		return errors.Join(err, printJSON(report))
	}
	if err != nil {
		return err
	}
	return printChanges(list, listing{all: call.Bool("all"), byDir: true})
}
