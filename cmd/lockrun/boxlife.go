package main

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/lockrun/lockrun/internal/box"
	"github.com/lockrun/lockrun/internal/box/protocol"
	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/sandbox"
	"github.com/lockrun/lockrun/internal/sandbox/result"
	"github.com/lockrun/lockrun/internal/sys/display"
)

func createBox(c *boxCall) error {
	p := c.options.Policy
	if p.Explain {
		return explainBox(p)
	}
	p.Result = "" // The file is for this call, not for the box's commands.
	return c.withResult(func() (outcome result.Result, err error) {
		if c.box, err = box.Create(c.Operands[0], p, events); err != nil {
			return outcome, err
		}
		if c.options.Result != "" {
			info, _ := c.box.Inspect()
			outcome = result.Success(info.Enforced, info.Degraded)
		}
		return outcome, c.printNewBox()
	})
}

func explainBox(p policy.Policy) error {
	p, _, release, err := sandbox.ResolvePolicy(p, events)
	defer release()
	if err != nil {
		return err
	}
	text, err := p.TOML()
	fmt.Print(text)
	return err
}

// printNewBox prints the name of the box that was made or, with --json, its description.
func (c *boxCall) printNewBox() error {
	if c.json {
		return inspectBox(c)
	}
	_, err := fmt.Println(c.box.Name)
	return err
}

// describeUnless ends a verb that has no output of its own. After a success, --json gets the box's description.
func (c *boxCall) describeUnless(err error) error {
	if err != nil || !c.json {
		return err
	}
	return inspectBox(c)
}

func inspectBox(c *boxCall) error {
	info, err := c.box.Inspect()
	if err != nil {
		return err
	}
	return printJSON(info)
}

func removeBoxes(c *boxCall) (failure error) {
	removed := []string{}
	for _, name := range c.Operands {
		opened, err := box.Open(name)
		if err == nil {
			err = opened.Remove(c.Bool("force"), events)
		}
		if err == nil {
			removed = append(removed, name)
		} else if !c.Bool("force") || protocol.CodeOf(err) != protocol.NoSuchBox {
			if failure != nil {
				events.Emit(event.Failure{Err: failure})
			}
			failure = err
		}
	}
	if failure != nil || !c.json {
		return failure
	}
	return printJSON(map[string][]string{"removed": removed})
}

func listBoxes(c *boxCall) error {
	infos, err := box.List(c.Values("label"))
	if err != nil {
		return err
	} else if c.json {
		return printJSON(infos)
	}
	table := newTable()
	if !c.Bool("quiet") {
		fmt.Fprintln(table, "NAME\tSTATE\tIMAGE\tCREATED")
	}
	for _, info := range infos {
		if c.Bool("quiet") {
			fmt.Fprintln(table, info.Name)
		} else {
			fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", info.Name, info.State, display.Printable(cmp.Or(info.Image, "-")), info.Created.Local().Format(time.DateTime))
		}
	}
	return table.Flush()
}

func collectBoxes(c *boxCall) error {
	done, err := box.Collect()
	switch {
	case err != nil:
		return err
	case c.json:
		return printJSON(done)
	case len(done.Expired) > 0:
		fmt.Println("removed, past their --ttl:", strings.Join(done.Expired, " "))
	}
	if done.Leftovers > 0 {
		fmt.Println("removed unfinished directories:", done.Leftovers)
	}
	return nil
}
