package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/lockrun/lockrun/internal/box"
	"github.com/lockrun/lockrun/internal/box/protocol"
	"github.com/lockrun/lockrun/internal/cli"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/sandbox/result"
	"github.com/lockrun/lockrun/internal/sys/display"
)

// boxCall is one call of a box's verb.
type boxCall struct {
	*cli.Call
	// options has the policy that the flags give.
	options box.Options
	// box is the one that the first operand names, if the verb's synopsis starts with NAME.
	// That operand is then no longer in Operands.
	box  *box.Box
	json bool
	// status is lockrun's exit status, unless there is an error.
	status int
}

func boxHandlers() map[string]func(*boxCall) error {
	return map[string]func(*boxCall) error{
		"create": createBox, "update": updateBox, "rm": removeBoxes, "ls": listBoxes, "inspect": inspectBox, "stats": printStats, "gc": collectBoxes,
		"exec": execInBox, "sh": runInShell, "code": runCode, "shell": startShell,
		"jobs": listJobs, "logs": printLogs, "send": sendToJob, "resize": resizeJob, "wait": waitForJob, "kill": killJob,
		"read": readFromBox, "write": writeToBox, "cp": copyWithBox, "export": exportFromBox, "import": importToBox,
		"files": listFiles, "stat": statFile, "mkdir": makeDirectory, "remove": removeFile, "move": moveFile,
		"port": publishPort, "diff": diffBox, "snapshot": snapshotBox, "fork": forkBox, "apply": applyBox, "commit": commitBox,

		"start":    func(c *boxCall) error { return c.describeUnless(c.box.Start(events)) },
		"stop":     func(c *boxCall) error { return c.describeUnless(c.box.Stop(events)) },
		"pause":    func(c *boxCall) error { return c.describeUnless(c.box.Pause()) },
		"resume":   func(c *boxCall) error { return c.describeUnless(c.box.Resume()) },
		"allow":    func(c *boxCall) error { return c.describeUnless(c.box.Allow(c.Operands)) },
		"rollback": func(c *boxCall) error { return c.describeUnless(c.box.Rollback(c.Operand(0, ""))) },
	}
}

// boxMain is `lockrun box`.
func boxMain(args []string) int { return groupMain(&cli.Box, args, runBoxVerb) }

func runBoxVerb(verb *cli.Command, args []string) int {
	c, err := parseBoxCall(verb, args)
	if errors.Is(err, cli.ErrHelp) {
		return help(verb)
	}
	if first, _, _ := strings.Cut(verb.Operands, " "); first == "NAME" && err == nil {
		c.box, err = box.Open(c.Operands[0])
		c.Operands = c.Operands[1:]
	}
	if err == nil {
		err = boxHandlers()[verb.Word()](c)
	} else {
		err = c.failWithResult(err)
	}
	if err == nil {
		return c.status
	} else if !c.json {
		return statusOf(err)
	}
	line, _ := json.Marshal(map[string]string{"error": err.Error(), "code": string(protocol.CodeOf(err))})
	fmt.Fprintf(messages, "%s\n", display.PrintableJSON(line))
	return result.ExitSetup
}

// parseBoxCall returns a call even with an error, since that says how to report the error.
func parseBoxCall(verb *cli.Command, args []string) (*boxCall, error) {
	c := &boxCall{}
	var defaults policy.Policy
	if verb.Word() == "create" { // It takes --json anywhere, even after "--".
		defaults, c.json = box.DefaultPolicy(), slices.Contains(args, "--json")
		args = slices.DeleteFunc(slices.Clone(args), func(arg string) bool { return arg == "--json" })
	}
	p, call, err := policy.ParseFlags(verb, args, defaults)
	if verb.Word() == "update" { // its values are checked against the box's own policy
		call, err = verb.Parse(args)
	}
	c.Call, c.options = call, box.Options{Policy: p, Input: call.Bool("interactive"), Terminal: call.Bool("tty"), Events: events}
	own, _ := cli.CutAtDashes(args)
	c.json = c.json || call.Bool("json") || err != nil && slices.Contains(own, "--json")
	return c, cmp.Or(err, call.CheckOperands())
}
