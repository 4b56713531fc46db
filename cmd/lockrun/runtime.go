package main

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/sirupsen/logrus"

	"github.com/lockrun/lockrun/internal/cli"
	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/oci"
	"github.com/lockrun/lockrun/internal/sandbox/result"
)

// runtimeCall is one call of an OCI verb.
type runtimeCall struct {
	*cli.Call
	runtime oci.Runtime
	// status is lockrun's exit status. After an error it is at least 1.
	status int
}

func runtimeHandlers() map[string]func(*runtimeCall) error {
	return map[string]func(*runtimeCall) error{
		"create": createContainer, "run": runContainer, "exec": execInContainer, "update": updateContainer, "list": listContainers,
		"kill": onContainer(killContainer), "ps": onContainer(listProcesses), "events": onContainer(printEvents),

		"start":    onContainer(func(_ *runtimeCall, c *oci.Container) error { return c.Start() }),
		"pause":    onContainer(func(_ *runtimeCall, c *oci.Container) error { return c.Pause() }),
		"resume":   onContainer(func(_ *runtimeCall, c *oci.Container) error { return c.Resume() }),
		"state":    onContainer(func(_ *runtimeCall, c *oci.Container) error { return printJSON(c.State()) }),
		"delete":   func(r *runtimeCall) error { return r.runtime.Delete(r.Operands[0], r.Bool("force")) },
		"spec":     func(r *runtimeCall) error { return oci.WriteSpec(r.ValueOr("bundle", "."), r.Bool("rootless")) },
		"features": func(*runtimeCall) error { return printJSONIndented(oci.Features(version), "    ") },
	}
}

// onContainer passes a handler the container that the first operand names.
func onContainer(handler func(*runtimeCall, *oci.Container) error) func(*runtimeCall) error {
	return func(r *runtimeCall) error {
		c, err := r.runtime.Load(r.Operands[0])
		if err != nil {
			return err
		}
		return handler(r, c)
	}
}

// isRuntimeCall reports whether the first argument is a verb or a global option of the OCI runtime.
func isRuntimeCall(args []string) bool {
	word, _, _ := strings.Cut(args[0], "=")
	if word == "-v" { // With a value it is Docker's -v PATH:DEST, for which the single run has advice.
		return word == args[0] && (len(args) == 1 || isRuntimeCall(args[1:]))
	}
	if name, isOption := strings.CutPrefix(word, "--"); isOption {
		return cli.Runtime.HasOption(name)
	}
	return cli.Runtime.Verb(word) != nil
}

// runtimeMain is `lockrun [GLOBAL OPTIONS] VERB ...`.
func runtimeMain(args []string) int {
	globals, err := cli.Runtime.Parse(args)
	if errors.Is(err, cli.ErrHelp) {
		err = cli.ExplainFlagError(err, args)
	}
	wantsHelp, words := errors.Is(err, cli.ErrHelp), globals.Operands
	switch {
	case globals.Bool("version") && (err != nil && !wantsHelp || len(words) > 0):
		return statusOf(errors.New("-v and --version print the version, and take no command; to share a path, use -w PATH:DEST, or read-only -r PATH:DEST"))
	case globals.Bool("version"):
		printVersion()
		return 0
	case wantsHelp, err == nil && (len(words) == 0 || len(words) == 1 && words[0] == "help"):
		return help(&cli.Runtime)
	case len(words) > 1 && words[0] == "help":
		words = []string{words[1], "--help"}
	}
	var r runtimeCall
	logsToFile, logErr := setUpLog(globals)
	if err = errors.Join(err, logErr); err == nil {
		err = r.run(globals, words[0], words[1:])
	}
	if err == nil {
		return r.status
	}
	if logrus.Error(err); logsToFile {
		events.Emit(event.Failure{Err: err})
	}
	if errors.As(err, &cli.DockerFlagError{}) {
		return result.ExitSetup
	}
	return max(r.status, 1)
}

// exitUnknownVerb is runc's status for a command that it does not have.
const exitUnknownVerb = 3

func (r *runtimeCall) run(globals *cli.Call, word string, args []string) (err error) {
	verb := cli.Runtime.Verb(word)
	if verb == nil {
		r.status = exitUnknownVerb
		return fmt.Errorf("unknown command %q (see lockrun help)", word)
	} else if verb.Unsupported {
		return fmt.Errorf("%s: checkpoint and restore are not supported", word)
	}
	if r.Call, err = verb.Parse(args); errors.Is(err, cli.ErrHelp) {
		help(verb)
		return nil
	} else if err = cmp.Or(err, r.CheckOperands()); err != nil {
		return err
	}
	useSystemd, err := wantsSystemd(globals)
	if err != nil {
		return err
	}
	if r.runtime, err = oci.NewRuntime(globals.Value("root"), globals.ValueOr("rootless", "auto"), useSystemd); err != nil {
		return err
	}
	r.runtime.Profile, r.runtime.Events = globals.Value("profile"), logWarning
	r.runtime.LeaveAppArmorProfile(word)
	return runtimeHandlers()[word](r)
}

// wantsSystemd reads --cgroup-manager and its older form, --systemd-cgroup.
func wantsSystemd(globals *cli.Call) (bool, error) {
	byOlderForm := globals.Bool("systemd-cgroup")
	if !globals.Has("cgroup-manager") {
		return byOlderForm, nil
	}
	switch manager := globals.Value("cgroup-manager"); {
	case manager == "systemd":
		return true, nil
	case manager != "cgroupfs":
		return false, fmt.Errorf("invalid --cgroup-manager value %q: want cgroupfs or systemd", manager)
	case byOlderForm:
		return false, errors.New("--systemd-cgroup conflicts with --cgroup-manager=cgroupfs")
	}
	return false, nil
}
