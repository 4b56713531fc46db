package main

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/docker/go-units"

	"github.com/lockrun/lockrun/internal/cli"
	"github.com/lockrun/lockrun/internal/project/home"
	"github.com/lockrun/lockrun/internal/sys/display"
)

func homeHandlers() map[string]func(*cli.Call) error {
	return map[string]func(*cli.Call) error{"ls": listHomes, "rm": removeNamedHomes, "prune": pruneHomes}
}

func listHomes(call *cli.Call) error {
	homes, err := home.List(true)
	if err != nil {
		return err
	} else if call.Bool("json") {
		return printJSON(homes)
	}
	table := newTable()
	fmt.Fprintln(table, "ID\tLAST USED\tSIZE\tPROJECT")
	for _, h := range homes {
		project := display.QuotePath(string(h.Project))
		if h.Orphaned {
			project += " (gone)"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", h.ID, h.LastUsed.Local().Format(time.DateTime), units.BytesSize(float64(h.Size)), project)
	}
	return table.Flush()
}

func removeNamedHomes(call *cli.Call) error {
	names := call.Operands
	if len(names) == 0 {
		names = []string{"."}
	}
	var homes []home.Home
	for _, name := range names {
		found, err := home.Find(name)
		if err != nil {
			return err
		}
		homes = append(homes, slices.DeleteFunc(found, func(h home.Home) bool { return slices.Contains(homes, h) })...)
	}
	return removeHomes(call, homes, false)
}

func pruneHomes(call *cli.Call) error {
	homes, err := home.List(false)
	if err != nil {
		return err
	}
	return removeHomes(call, slices.DeleteFunc(homes, func(h home.Home) bool { return !h.Orphaned && !call.Bool("all") }), true)
}

func removeHomes(call *cli.Call, homes []home.Home, passOverUsed bool) (failure error) {
	removed := []string{}
	for _, h := range homes {
		switch err := h.Remove(); {
		case err == nil:
			if removed = append(removed, h.ID); !call.Bool("json") {
				fmt.Println(h.ID, display.QuotePath(string(h.Project)))
			}
		case !passOverUsed || !errors.Is(err, home.ErrInUse):
			failure = errors.Join(failure, err)
		}
	}
	if failure != nil || !call.Bool("json") {
		return failure
	}
	return printJSON(map[string][]string{"removed": removed})
}
