// Command lockrun-mcp is a Model Context Protocol server on stdio, which gives a model one box to work in.
// It is a program of its own so that lockrun does not load the protocol's libraries at each start.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/lockrun/lockrun/internal/cli"
	"github.com/lockrun/lockrun/internal/mcpserver"
)

const (
	version = "0.1.0"
	// exitFailure is lockrun's status for a failure of its own.
	exitFailure = 125
)

// commit is set by the Makefile.
var commit = "unknown"

func main() {
	// SIGPIPE means that the client has gone, too.
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGHUP, syscall.SIGINT, syscall.SIGTERM, syscall.SIGPIPE)
	err := run(ctx, os.Args[1:])
	stop()
	if err != nil && !errors.Is(err, context.Canceled) {
		if !errors.Is(err, mcpserver.ErrReported) {
			fmt.Fprintln(os.Stderr, err)
		}
		os.Exit(exitFailure)
	}
}

func run(ctx context.Context, args []string) error {
	if len(args) > 1 && args[0] == mcpserver.OwnerFlag {
		return mcpserver.OwnBox(ctx, args[1], args[2:])
	}
	if len(args) == 1 && args[0] == mcpserver.TaskFlag {
		return mcpserver.RunTask()
	}
	options, err := mcpserver.ParseOptions(args)
	switch {
	case errors.Is(err, cli.ErrHelp):
		fmt.Print(mcpserver.Help())
		return nil
	case err != nil:
		return err
	case options.Version:
		fmt.Printf("lockrun-mcp version %s\ncommit: %s\n", version, commit)
		return nil
	case options.Explain:
		text, err := mcpserver.Explain(ctx, options)
		fmt.Print(text)
		return err
	}
	return mcpserver.Serve(ctx, options, version)
}
