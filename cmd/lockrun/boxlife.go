package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/lockrun/lockrun/internal/box"
	"github.com/lockrun/lockrun/internal/box/protocol"
	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/sandbox"
	"github.com/lockrun/lockrun/internal/sandbox/result"
)

const createHelp = `usage: lockrun box create NAME [OPTIONS]
Make a box and start it. It takes the options of lockrun --help, and:

      --idle-timeout TIME     stop it once nothing has used it for that long
      --on-idle stop|remove   remove it then instead, with its files
      --ttl TIME              remove it that long after it was made
      --json                  describe it, and tell of a failure, as JSON

Its --timeout, --cpu-time and --max-output are for each command in it.
It starts in a private /workspace, and sees only the paths that you share.
`

func createBox(c *boxCall, args []string) error {
	c.json = slices.Contains(args, "--json")
	args = slices.DeleteFunc(slices.Clone(args), func(arg string) bool { return arg == "--json" })
	p, operands, err := policy.ParseWithOperands(args, box.DefaultPolicy())
	switch {
	case errors.Is(err, policy.ErrHelp):
		fmt.Print(createHelp)
		return nil
	case err == nil && len(operands) != 1:
		err = errors.New("usage: lockrun box create NAME [OPTIONS]; lockrun box exec runs commands in it")
	case err == nil && p.Explain:
		return explainBox(p)
	}
	c.Result, p.Result = p.Result, ""
	return c.withResult(func() (outcome result.Result, _ error) {
		if err != nil {
			return outcome, err
		}
		if c.box, err = box.Create(operands[0], p, say); err != nil {
			return outcome, err
		}
		if c.Result != "" {
			info, _ := c.box.Inspect()
			outcome = result.Success(info.Enforced, info.Degraded)
		}
		return outcome, c.announce()
	})
}

func explainBox(p policy.Policy) error {
	p, _, release, err := sandbox.ResolvePolicy(p, say)
	defer release()
	if err != nil {
		return err
	}
	text, err := p.TOML()
	fmt.Print(text)
	return err
}

func forkBox(c *boxCall) (err error) {
	if c.box, err = c.box.Fork(c.args[0], say); err != nil {
		return err
	}
	return c.announce()
}

func (c *boxCall) announce() error {
	if c.json {
		return inspectBox(c)
	}
	_, err := fmt.Println(c.box.Name)
	return err
}

// reporting makes a verb that has nothing to say describe the box for --json.
func reporting(run func(*boxCall) error) func(*boxCall) error {
	return func(c *boxCall) error {
		if err := run(c); err != nil || !c.json {
			return err
		}
		return inspectBox(c)
	}
}

func inspectBox(c *boxCall) error {
	info, err := c.box.Inspect()
	if err != nil {
		return err
	}
	return printJSON(info, "  ")
}

func removeBoxes(c *boxCall) (failure error) {
	removed := []string{}
	for _, name := range c.args {
		opened, err := box.Open(name)
		if err == nil {
			err = opened.Remove(c.force)
		}
		if err == nil {
			removed = append(removed, name)
		} else if !c.force || protocol.CodeOf(err) != protocol.NoSuchBox {
			if failure != nil {
				say.Emit(event.Failure{Err: failure})
			}
			failure = err
		}
	}
	if failure != nil || !c.json {
		return failure
	}
	return printJSON(map[string][]string{"removed": removed}, "  ")
}

func listBoxes(c *boxCall) error {
	infos, err := box.List()
	if err != nil {
		return err
	} else if c.json {
		return printJSON(infos, "  ")
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	if !c.quiet {
		fmt.Fprintln(table, "NAME\tSTATE\tIMAGE\tCREATED")
	}
	for _, info := range infos {
		if c.quiet {
			fmt.Fprintln(table, info.Name)
		} else {
			fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", info.Name, info.State, printable(cmp.Or(info.Image, "-")), info.Created.Local().Format(time.DateTime))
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
		return printJSON(done, "  ")
	case len(done.Expired) > 0:
		fmt.Println("removed, past their --ttl:", strings.Join(done.Expired, " "))
	}
	if done.Leftovers > 0 {
		fmt.Println("removed unfinished directories:", done.Leftovers)
	}
	return nil
}
