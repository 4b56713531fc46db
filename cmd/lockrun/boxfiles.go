package main

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/lockrun/lockrun/internal/box"
	"github.com/lockrun/lockrun/internal/box/files"
	"github.com/lockrun/lockrun/internal/box/protocol"
	"github.com/lockrun/lockrun/internal/sys/display"
	"github.com/lockrun/lockrun/internal/sys/stdio"
)

var errTarToTerminal = errors.New("refusing to write a tar to a terminal; redirect stdout to a file")

// withFile does work on a path in the box. work is given the name that the path has there.
func (c *boxCall) withFile(path string, work func(files *files.FS, path string) error) error {
	access := box.FileAccess{User: c.options.User, AllOwners: c.Bool("keep-owners")}
	return c.box.WithFiles(access, []string{path}, func(files *files.FS, paths []string) error { return work(files, paths[0]) })
}

func readFromBox(c *boxCall) error {
	return c.withFile(c.Operands[0], func(files *files.FS, path string) error { return files.Read(path, os.Stdout) })
}

func writeToBox(c *boxCall) error {
	return c.withFile(c.Operands[0], func(files *files.FS, path string) error { return files.Write(path, os.Stdin) })
}

func listFiles(c *boxCall) error {
	return c.withFile(c.Operand(0, "."), func(files *files.FS, dir string) error {
		entries, err := files.List(dir)
		if err != nil {
			return err
		} else if c.json {
			return printJSON(entries)
		}
		return printEntries(entries...)
	})
}

func statFile(c *boxCall) error {
	return c.withFile(c.Operands[0], func(files *files.FS, path string) error {
		entry, err := files.Stat(path, c.Bool("dereference"))
		if err != nil {
			return err
		} else if c.json {
			return printJSON(entry)
		}
		return printEntries(entry)
	})
}

func printEntries(entries ...files.Entry) error {
	table := newTable()
	fmt.Fprintln(table, "TYPE\tMODE\tOWNER\tSIZE\tMODIFIED\tNAME")
	for _, e := range entries {
		name := string(e.Name)
		if e.Target != "" {
			name += " -> " + string(e.Target)
		}
		fmt.Fprintf(table, "%s\t%04o\t%d:%d\t%d\t%s\t%s\n", e.Type, e.Mode, e.UID, e.GID, e.Size, e.Modified.Local().Format(time.DateTime), display.Printable(name))
	}
	return table.Flush()
}

// describeFile ends a verb that has made a file. --json gets its entry.
func (c *boxCall) describeFile(files *files.FS, path string, follow bool) error {
	if !c.json {
		return nil
	}
	entry, err := files.Stat(path, follow)
	if err != nil {
		return err
	}
	return printJSON(entry)
}

func makeDirectory(c *boxCall) error {
	_ = c.Bool("parents") // they are always made
	return c.withFile(c.Operands[0], func(files *files.FS, dir string) error {
		if err := files.Mkdir(dir); err != nil {
			return err
		}
		return c.describeFile(files, dir, true)
	})
}

func removeFile(c *boxCall) error {
	err := c.withFile(c.Operands[0], func(files *files.FS, path string) error { return files.Remove(path, c.Bool("recursive")) })
	if c.Bool("force") && protocol.CodeOf(err) == protocol.NoSuchFile {
		return nil
	}
	return err
}

func moveFile(c *boxCall) error {
	return c.box.WithFiles(box.FileAccess{User: c.options.User}, c.Operands, func(files *files.FS, paths []string) error {
		moved, err := files.Move(paths[0], paths[1])
		if err != nil {
			return err
		}
		return c.describeFile(files, moved, false)
	})
}

func exportFromBox(c *boxCall) error {
	excluded, err := files.CompileExclusions(c.Values("exclude"))
	if err != nil {
		return err
	} else if stdio.IsTerminal(1) {
		return errTarToTerminal
	}
	return c.withFile(c.Operand(0, "."), func(files *files.FS, dir string) error { return files.Export(dir, excluded, os.Stdout) })
}

func importToBox(c *boxCall) error {
	return c.withFile(c.Operand(0, "."), func(files *files.FS, dir string) error { return files.Import(dir, c.Bool("keep-owners"), os.Stdin) })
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

func copyWithBox(c *boxCall) (err error) {
	fromBox, from := splitBoxPath(c.Operands[0])
	toBox, to := splitBoxPath(c.Operands[1])
	if (fromBox == "") == (toBox == "") {
		return errors.New("box cp: exactly one side must be NAME:PATH")
	}
	c.box, err = box.Open(fromBox + toBox)
	switch {
	case err != nil:
		return err
	case fromBox != "" && to == "-" && stdio.IsTerminal(1):
		return errTarToTerminal
	case fromBox != "" && to == "-":
		return c.withFile(from, func(files *files.FS, path string) error { return files.CopyToTar(path, os.Stdout) })
	case fromBox != "":
		return c.withFile(from, func(files *files.FS, path string) error { return files.CopyOut(path, to) })
	case from == "-":
		return c.withFile(to, func(files *files.FS, dir string) error { return files.Import(dir, false, os.Stdin) })
	}
	return c.withFile(to, func(files *files.FS, path string) error { return files.CopyIn(from, path) })
}
