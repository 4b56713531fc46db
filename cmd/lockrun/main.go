// These settings stop the Go runtime from reading its cgroup and naming its mappings on every start.
//go:debug containermaxprocs=0
//go:debug updatemaxprocs=0
//go:debug decoratemappings=0

// Command lockrun runs untrusted code in a sandbox, directly or as an OCI runtime.
// It parses the command line by package cli's table, calls the package that does the work, and prints.
package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"

	"github.com/lockrun/lockrun/internal/box"
	"github.com/lockrun/lockrun/internal/box/keeper"
	"github.com/lockrun/lockrun/internal/cli"
	"github.com/lockrun/lockrun/internal/hostcheck"
	"github.com/lockrun/lockrun/internal/sandbox/privatedir"
	"github.com/lockrun/lockrun/internal/sandbox/result"
	"github.com/lockrun/lockrun/internal/sys/asowner"
)

func main() {
	if err := cmp.Or(redirectMessages(), checkDescriptors()); err != nil {
		os.Exit(statusOf(err))
	}
	os.Exit(dispatch(os.Args[1:]))
}

// dispatch runs the command that the arguments name, and returns lockrun's exit status.
func dispatch(args []string) int {
	if len(args) == 0 {
		return helpForNoArguments(&cli.Run)
	}
	switch word, rest := args[0], args[1:]; {
	case word == "check":
		return checkMain(rest)
	case word == "box":
		return boxMain(rest)
	case word == "image":
		return plainGroupMain(&cli.Image, rest, imageHandlers())
	case word == "changes":
		return changesMain(rest)
	case word == "preset":
		return plainGroupMain(&cli.Preset, rest, presetHandlers())
	case word == "home":
		return plainGroupMain(&cli.Home, rest, homeHandlers())
	case word == "serve":
		return serveMain(rest)
	case word == "options":
		fmt.Print(cli.OptionsHelp())
		return 0
	case isRuntimeCall(args):
		return runtimeMain(args)

	// lockrun starts copies of itself with these.
	case word == keeper.Flag && len(rest) == 1:
		return statusOf(keeper.Run(rest[0]))
	case word == box.ReclaimFlag:
		return statusOf(box.Reclaim(rest))
	case word == privatedir.RemoveFlag && len(rest) == 1:
		return statusOf(privatedir.RemoveAbandoned(rest[0]))
	case word == hostcheck.TrialFlag && len(rest) > 0:
		return statusOf(hostcheck.RunTrial(rest))
	case word == asowner.Flag && len(rest) == 2:
		return statusOf(asowner.Serve(rest[0], rest[1]))
	}
	return singleRunMain(args)
}

// groupMain is `lockrun GROUP VERB ...`. It finds the verb, and passes it to run with its arguments.
func groupMain(group *cli.Command, args []string, run func(verb *cli.Command, args []string) int) int {
	if len(args) == 0 {
		return helpForNoArguments(group)
	}
	if word := args[0]; word == "help" || word == "--help" || word == "-h" {
		return help(group)
	}
	verb := group.Verb(args[0])
	if verb == nil {
		return statusOf(fmt.Errorf("%s: unknown verb %q; see lockrun %[1]s --help", group.Name, args[0]))
	}
	return run(verb, args[1:])
}

// plainGroupMain is groupMain for a group whose verbs need no more than their parsed arguments.
func plainGroupMain(group *cli.Command, args []string, handlers map[string]func(*cli.Call) error) int {
	return groupMain(group, args, func(verb *cli.Command, args []string) int { return parseAndRun(verb, args, handlers[verb.Word()]) })
}

// parseAndRun calls run if the arguments are right for the command, and returns lockrun's exit status.
func parseAndRun(command *cli.Command, args []string, run func(*cli.Call) error) int {
	call, err := command.Parse(args)
	if errors.Is(err, cli.ErrHelp) {
		return help(command)
	}
	if err = cmp.Or(err, call.CheckOperands()); err == nil {
		err = run(call)
	}
	return statusOf(err)
}

func help(command *cli.Command) int {
	fmt.Print(command.Help())
	return 0
}

func helpForNoArguments(command *cli.Command) int {
	fmt.Fprint(os.Stderr, command.Help())
	return result.ExitSetup
}
