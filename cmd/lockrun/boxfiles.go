package main

import (
	"errors"
	"os"
	"strings"

	"github.com/lockrun/lockrun/internal/box"
	"github.com/lockrun/lockrun/internal/box/files"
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
