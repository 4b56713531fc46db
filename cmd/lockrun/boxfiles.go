package main

import (
	"errors"
	"fmt"
	"os"
	"path"
	"strings"

	"github.com/lockrun/lockrun/internal/box"
	"github.com/lockrun/lockrun/internal/box/files"
	"github.com/lockrun/lockrun/internal/changes"
	"github.com/lockrun/lockrun/internal/sys/stdio"
)

var errTarToTerminal = errors.New("refusing to write a tar to a terminal; redirect stdout to a file")

func readFromBox(c *boxCall) error {
	return c.box.WithFiles(c.options.User, c.Operands[0], func(files *files.FS, path string) error { return files.Read(path, os.Stdout) })
}

func writeToBox(c *boxCall) error {
	return c.box.WithFiles(c.options.User, c.Operands[0], func(files *files.FS, path string) error { return files.Write(path, os.Stdin) })
}

func exportFromBox(c *boxCall) error {
	if stdio.IsTerminal(1) {
		return errTarToTerminal
	}
	return c.box.WithFiles(c.options.User, c.Operand(0, "."), func(files *files.FS, dir string) error { return files.Export(dir, os.Stdout) })
}

func importToBox(c *boxCall) error {
	return c.box.WithFiles(c.options.User, c.Operand(0, "."), func(files *files.FS, dir string) error { return files.Import(dir, os.Stdin) })
}

// splitBoxPath reads NAME:PATH. As with docker cp, a host path that has a colon must start with / or a dot.
func splitBoxPath(text string) (name, path string) {
	name, path, found := strings.Cut(text, ":")
	if !found || strings.HasPrefix(name, ".") || strings.Contains(name, "/") {
		return "", text
	}
	if path == "" {
		path = "."
	}
	return name, path
}

func copyWithBox(c *boxCall) error {
	fromBox, from := splitBoxPath(c.Operands[0])
	toBox, to := splitBoxPath(c.Operands[1])
	if (fromBox == "") == (toBox == "") {
		return errors.New("box cp: exactly one side must be NAME:PATH")
	}
	opened, err := box.Open(fromBox + toBox)
	switch {
	case err != nil:
		return err
	case fromBox != "" && to == "-" && stdio.IsTerminal(1):
		return errTarToTerminal
	case fromBox != "" && to == "-":
		return opened.WithFiles(c.options.User, from, func(files *files.FS, path string) error { return files.CopyToTar(path, os.Stdout) })
	case fromBox != "":
		return opened.WithFiles(c.options.User, from, func(files *files.FS, path string) error { return files.CopyOut(path, to) })
	case from == "-":
		return opened.WithFiles(c.options.User, to, func(files *files.FS, dir string) error { return files.Import(dir, os.Stdin) })
	}
	return opened.WithFiles(c.options.User, to, func(files *files.FS, path string) error { return files.CopyIn(from, path) })
}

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
