package main

import (
	"slices"

	"github.com/lockrun/lockrun/internal/box"
	"github.com/lockrun/lockrun/internal/cli"
	"github.com/lockrun/lockrun/internal/serve"
	"github.com/lockrun/lockrun/internal/sys/stdio"
)

// serveMain is `lockrun serve`.
func serveMain(args []string) int {
	return parseAndRun(&cli.Serve, args, func(call *cli.Call) error {
		if call.Bool("commands") {
			return printJSON(describeCommands())
		}
		return serve.Run(serve.Program{Prepare: prepareForCall, RunsInProcess: runsInProcess, Main: runForClient}, func(stderr stdio.File, err error) int {
			messages = stderr
			return statusOf(err)
		})
	})
}

func prepareForCall(args []string) {
	box.ExpectReads(len(args) > 1 && args[0] == "box" && slices.Contains([]string{"read", "stat", "files"}, args[1]))
}

// runsInProcess picks the verbs that are quick enough for lockrun's start to matter. They must leave no descriptor,
// goroutine or change to the process behind, and create no file on the host.
func runsInProcess(args []string) bool {
	if len(args) < 2 || args[0] != "box" {
		return false
	}
	if args[1] == "exec" { // typing into a terminal goes on until lockrun exits
		call, err := cli.Box.Verb("exec").Parse(args[2:])
		return err == nil && !call.Bool("tty")
	}
	return slices.Contains([]string{
		"sh", "code", "read", "write", "files", "stat", "mkdir", "remove", "move", "jobs", "logs", "send", "wait", "kill", "resize", "inspect",
	}, args[1])
}

func runForClient(args []string, messagesTo, orderTo stdio.File) int {
	messages = messagesTo
	stdio.LogOrderTo(orderTo)
	return dispatch(args)
}

// commandDescription is what `lockrun serve --commands` prints for each command.
type commandDescription struct {
	Operands string   `json:"operands"`
	Options  []string `json:"options"`
}

// describeCommands returns the commands that a client offers, by name. The single run is called "run".
func describeCommands() map[string]commandDescription {
	describe := func(command *cli.Command) commandDescription {
		description := commandDescription{Operands: command.Operands, Options: []string{}}
		for _, option := range command.ShownOptions() {
			_, name, _ := option.Split()
			description.Options = append(description.Options, name)
		}
		return description
	}
	commands := map[string]commandDescription{"run": describe(&cli.Run), "check": describe(&cli.Check)}
	for _, group := range []*cli.Command{&cli.Box, &cli.Image, &cli.Changes, &cli.Preset, &cli.Home} {
		for _, verb := range group.Verbs {
			commands[verb.Name] = describe(&verb)
		}
	}
	return commands
}
