package main

import (
	"errors"
	"fmt"
	"os"
	"path"

	"github.com/lockrun/lockrun/internal/box"
	"github.com/lockrun/lockrun/internal/changes"
)

func (c *boxCall) printChanges(list []changes.Change) error {
	if c.json {
		return printJSON(list)
	}
	return printChanges(list, listing{all: c.Bool("all")})
}

func diffBox(c *boxCall) error {
	dir := path.Clean(c.Operand(0, "/"))
	if !path.IsAbs(dir) {
		return fmt.Errorf("box diff: %s is not an absolute path in the box", dir)
	}
	if c.Bool("patch") {
		return c.box.Patch(dir, os.Stdout)
	}
	list, err := c.box.Diff(dir)
	if err != nil {
		return err
	}
	return c.printChanges(list)
}

func applyBox(c *boxCall) error {
	applied, err := c.box.Apply(changes.Selection{Only: c.Values("only"), Except: c.Values("except")}, c.Bool("force"), events)
	if err != nil {
		return err
	}
	return c.printChanges(applied)
}

func snapshotBox(c *boxCall) (err error) {
	switch {
	case len(c.Operands) == 0 && c.Bool("delete"):
		return errors.New("box snapshot: --delete needs a tag")
	case c.Bool("delete"):
		err = c.box.DeleteSnapshot(c.Operands[0])
	case len(c.Operands) > 0:
		err = c.box.Snapshot(c.Operands[0])
	case !c.json:
		for _, tag := range c.box.Snapshots() {
			fmt.Println(tag)
		}
	}
	if err != nil || !c.json {
		return err
	}
	return printJSON(c.box.Snapshots())
}

func commitBox(c *boxCall) error {
	id, err := c.box.Commit(c.Operands[0])
	if err != nil {
		return err
	}
	return printEither(c.Call, map[string]string{"name": c.Operands[0], "id": id}, id)
}

func forkBox(c *boxCall) error {
	options := box.ForkOptions{From: c.Value("from")}
	if c.Has("from") && options.From == "" {
		return errors.New("box fork: --from needs a snapshot's tag")
	}
	if c.Has("ttl") {
		options.TTL = &c.options.TTL
	}
	forks, err := c.box.Fork(c.Operands, options, events)
	if err != nil {
		return err
	}
	if c.json && len(forks) > 1 {
		infos := make([]box.Info, len(forks))
		for i, fork := range forks {
			if infos[i], err = fork.Inspect(); err != nil {
				return err
			}
		}
		return printJSON(infos)
	}
	for _, c.box = range forks {
		if err := c.printNewBox(); err != nil {
			return err
		}
	}
	return nil
}
