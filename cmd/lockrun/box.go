package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/lockrun/lockrun/internal/box"
	"github.com/lockrun/lockrun/internal/box/protocol"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/sandbox/result"
	"github.com/lockrun/lockrun/internal/sys/display"
)

const boxHelp = `Sandboxes that last between commands: lockrun box VERB NAME ...
  lockrun box create dev --image python:3.12-slim -m 512M --idle-timeout 1h
  lockrun box write dev main.py < main.py
  lockrun box exec dev -t 300 -- python main.py
  lockrun box diff dev; lockrun box rollback dev

  Life      create  start  stop  pause  resume  rm  ls  inspect  gc
  Commands  exec  sh
  Jobs      jobs  logs  send  wait  kill     (start one with exec --detach)
  Files     read  write  cp  export  import
  Network   port  allow
  Changes   diff  snapshot  rollback  fork  apply  commit

A verb's options: lockrun box VERB --help. Each takes --json.
LOCKRUN_HOME moves the boxes, and LOCKRUN_MAX_BOXES caps their number.
`

// boxCall is one call of a verb. It has the flags of all the verbs.
type boxCall struct {
	box.Options
	json, quiet, force, detach, follow, raw, eof, patch, delete bool
	signal                                                      string
	// box is the one that the first operand names, and args are the operands after it.
	box  *box.Box
	args []string
	// status is lockrun's exit status, unless there is an error.
	status int
}

type boxVerb struct {
	name, operands, does string
	least, most          int
	flags                string
	run                  func(*boxCall) error
}

const many = math.MaxInt

// boxVerbs lists all but create, which takes a policy. The box is opened for those whose operands start with "NAME".
func boxVerbs() []boxVerb {
	return []boxVerb{
		{"exec", "NAME -- CMD [ARG...]", "run a command", 2, many, "env workdir user timeout cpu-time interactive tty max-output result detach", execInBox},
		{"sh", "NAME [SCRIPT]", "run a script, by default stdin, in the box's lasting shell", 1, 2, "timeout cpu-time max-output result", runInShell},
		{"jobs", "NAME", "list the background commands", 1, 1, "", listJobs},
		{"logs", "NAME JOB", "print a job's output", 2, 2, "follow raw", printLogs},
		{"send", "NAME JOB [TEXT]", "write a line, or else stdin, to a job's input", 2, 3, "eof", sendToJob},
		{"wait", "NAME JOB", "wait for a job, and exit as it did", 2, 2, "timeout result", waitForJob},
		{"kill", "NAME JOB [SIGNAL]", "end a job and all that it started, or send it a signal", 2, 3, "signal", killJob},
		{"read", "NAME PATH", "copy a file to stdout", 2, 2, "user", readFromBox},
		{"write", "NAME PATH", "replace a file with stdin, and make its parents", 2, 2, "user", writeToBox},
		{"cp", "SRC DST", "copy a file or tree, as docker cp does; one side is NAME:PATH", 2, 2, "user", copyWithBox},
		{"export", "NAME [PATH]", "write the working directory, or PATH, to stdout as a tar", 1, 2, "user", exportFromBox},
		{"import", "NAME [PATH]", "unpack a tar from stdin in the working directory, or PATH", 1, 2, "user", importToBox},
		{"start", "NAME", "start a stopped box", 1, 1, "", reporting(func(c *boxCall) error { return c.box.Start(say) })},
		{"stop", "NAME", "end the box's processes, and keep its files", 1, 1, "", reporting(func(c *boxCall) error { return c.box.Stop() })},
		{"pause", "NAME", "freeze the box's processes and deadlines", 1, 1, "", reporting(func(c *boxCall) error { return c.box.Pause() })},
		{"resume", "NAME", "continue a paused box", 1, 1, "", reporting(func(c *boxCall) error { return c.box.Resume() })},
		{"rm", "BOX...", "remove boxes and their files", 1, many, "force", removeBoxes},
		{"ls", "", "list the boxes", 0, 0, "quiet", listBoxes},
		{"inspect", "NAME", "describe a box, as JSON", 1, 1, "", inspectBox},
		{"gc", "", "clear what crashes left", 0, 0, "", collectBoxes},
		{"port", "NAME [[ADDRESS:]HOSTPORT:]PORT", "print a host address that reaches a port", 2, 2, "", printPort},
		{"allow", "NAME [HOST...]", "replace the --allow-host list; with no host, cut the network", 1, many, "", reporting(func(c *boxCall) error { return c.box.Allow(c.args) })},
		{"diff", "NAME [DIR]", "list the files that changed", 1, 2, "patch", diffBox},
		{"snapshot", "NAME [TAG]", "save the files, or with no tag list the snapshots", 1, 2, "delete", snapshotBox},
		{"rollback", "NAME [TAG]", "return the files to a snapshot, or to how they began", 1, 2, "", reporting(func(c *boxCall) error { return c.box.Rollback(c.arg(0, "")) })},
		{"fork", "NAME NEW", "make a box with the same policy and a copy of the files", 2, 2, "", forkBox},
		{"apply", "NAME", "write the --cow changes to the host", 1, 1, "force", applyBox},
		{"commit", "NAME REF", "store the root filesystem as an image", 2, 2, "", commitBox},
	}
}

func (c *boxCall) arg(index int, otherwise string) string {
	if index < len(c.args) {
		return c.args[index]
	}
	return otherwise
}

func (c *boxCall) define(flags *pflag.FlagSet, verb, name string) {
	fromPolicy := func(short, usage string) {
		flags.FuncP(name, short, usage, func(value string) error { return c.Set(name, value) })
	}
	switch name {
	case "env":
		fromPolicy("e", "set `NAME[=VALUE]`, or pass the caller's through")
	case "workdir":
		fromPolicy("C", "start in `DIR`")
	case "user":
		fromPolicy("u", "act as `USER[:GROUP]`")
	case "timeout":
		fromPolicy("t", "give up after `TIME`, with status 124")
	case "cpu-time":
		fromPolicy("", "kill it after `TIME` on all CPUs")
	case "max-output":
		fromPolicy("", "keep `SIZE` of each stream, or of a job's log")
	case "result":
		fromPolicy("", "write the result to `FILE` as JSON")
	case "interactive":
		flags.BoolVarP(&c.Input, name, "i", false, "pass stdin on")
	case "tty":
		flags.BoolVar(&c.Terminal, name, false, "give it a terminal")
	case "detach":
		flags.BoolVarP(&c.detach, name, "d", false, "run it as a job, and print the job's id")
	case "follow":
		flags.BoolVarP(&c.follow, name, "f", false, "go on until the job ends")
	case "raw":
		flags.BoolVar(&c.raw, name, false, "print the exact bytes as they come, even with --json")
	case "eof":
		flags.BoolVar(&c.eof, name, false, "then end the input")
	case "signal":
		flags.StringVarP(&c.signal, name, "s", "KILL", "send `SIGNAL` to its process group")
	case "force":
		flags.BoolVarP(&c.force, name, "f", false, map[string]string{
			"rm": "end running commands, and take a missing box for no error", "apply": "overwrite what changed on the host",
		}[verb])
	case "quiet":
		flags.BoolVarP(&c.quiet, name, "q", false, "print only names")
	case "patch":
		flags.BoolVar(&c.patch, name, false, "print a unified diff")
	case "delete":
		flags.BoolVar(&c.delete, name, false, "remove the snapshot instead")
	}
}

// boxMain is `lockrun box`.
func boxMain(args []string) int {
	if len(args) == 0 {
		fmt.Fprint(os.Stderr, boxHelp)
		return result.ExitSetup
	}
	name, call := args[0], &boxCall{Options: box.Options{Events: say}}
	verbs := boxVerbs()
	var err error
	switch i := slices.IndexFunc(verbs, func(v boxVerb) bool { return v.name == name }); {
	case name == "help" || name == "--help" || name == "-h":
		fmt.Print(boxHelp)
	case name == "create":
		err = createBox(call, args[1:])
	case i < 0:
		err = fmt.Errorf("box: unknown verb %q; see lockrun box --help", name)
	default:
		err = verbs[i].call(call, args[1:])
	}
	if err == nil {
		return call.status
	}
	if !call.json {
		return statusOf(err)
	}
	line, _ := json.Marshal(map[string]string{"error": err.Error(), "code": string(protocol.CodeOf(err))})
	fmt.Fprintf(messages, "%s\n", display.PrintableJSON(line))
	return result.ExitSetup
}

func (v boxVerb) call(c *boxCall, args []string) error {
	flags := newFlagSet(v.name)
	flags.BoolVar(&c.json, "json", false, "report, and tell of a failure, as JSON")
	for name := range strings.FieldsSeq(v.flags) {
		c.define(flags, v.name, name)
	}
	usage := strings.TrimSpace("usage: lockrun box " + v.name + " [OPTIONS] " + strings.Replace(v.operands, "BOX", "NAME", 1))
	var err error
	if c.args, err = operandsOf(flags, args, v.name == "exec"); v.name == "exec" || v.name == "sh" {
		err = policy.ExplainFlagError(err, args)
	}
	switch {
	case errors.Is(err, pflag.ErrHelp):
		fmt.Printf("%s\n%s%s.\n\n%s", usage, strings.ToUpper(v.does[:1]), v.does[1:], optionsHelp(flags))
		return nil
	case err != nil:
		if end := slices.Index(args, "--"); end >= 0 {
			args = args[:end]
		}
		if flags.Lookup("result") != nil {
			c.Result = policy.FindResult(args)
		}
		c.json, err = c.json || slices.Contains(args, "--json"), fmt.Errorf("box %s: %w; %s", v.name, err, usage)
	case len(c.args) < v.least || len(c.args) > v.most:
		err = errors.New(usage)
	case strings.HasPrefix(v.operands, "NAME"):
		c.box, err = box.Open(c.args[0])
		c.args = c.args[1:]
	}
	if err != nil && c.Result != "" {
		return c.withResult(func() (result.Result, error) { return result.Result{}, err })
	} else if err != nil {
		return err
	}
	return v.run(c)
}

// operandsOf parses the options and returns the other words. A command's own options are not lockrun's,
// so those end at its first word, which follows the box's name.
func operandsOf(flags *pflag.FlagSet, args []string, hasCommand bool) ([]string, error) {
	flags.SetInterspersed(!hasCommand)
	err := flags.Parse(args)
	words := flags.Args()
	if err != nil || !hasCommand || len(words) < 2 || flags.ArgsLenAtDash() >= 0 {
		return words, err
	}
	err = flags.Parse(words[1:])
	return append([]string{words[0]}, flags.Args()...), err
}
