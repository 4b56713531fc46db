package mcpserver

import (
	"errors"
	"fmt"
	"strings"

	lockrun "github.com/lockrun/lockrun/clients/go"
	"github.com/lockrun/lockrun/internal/cli"
)

const program = "lockrun-mcp"

// ownOptions are those that `lockrun box create` does not have.
var ownOptions = []cli.Option{
	{Usage: "--name NAME", Help: "use the box of that name, make it if it is missing, and keep it when the client goes"},
	{Usage: "--allow-apply", Help: "add the tool apply, with which the model writes the --cow changes to the host"},
	{Usage: "--version", Help: "print the version"},
}

const about = `Serve the Model Context Protocol on stdin and stdout. The model gets tools for
commands, Python, files, jobs and snapshots in one box, which is removed when
the client goes. The options are those of lockrun box create, and fix the policy.
  lockrun-mcp --cow . -C . -m 2G --allow-host api.example.org
--timeout is the longest that a tool can ask for, and --max-output (default 32K)
limits the text of each answer. --why is on unless you give --why=false.`

// Options are the operator's.
type Options struct {
	// Name is "" for a box that goes with the client.
	Name             string
	AllowApply       bool
	Why              bool
	Version, Explain bool
	// boxFlags are for `lockrun box create`, which checks their values.
	boxFlags []string
}

func command() *cli.Command {
	create := cli.Box.Verb("create").AllOptions()
	for i, option := range create {
		if _, name, _ := option.Split(); name == "json" || name == "result" {
			create[i].Help = "" // accepted, but of no use here
		}
	}
	return &cli.Command{Name: program, Summary: "the options", Shared: ownOptions, Options: create}
}

// Help returns the text for --help.
func Help() string {
	_, options, _ := strings.Cut(command().Help(), "\n\n")
	return fmt.Sprintf("usage: %s [OPTIONS]\n%s\n\n%s", program, about, options)
}

// ParseOptions reads the command line. Its error is [cli.ErrHelp] if that asks for help.
func ParseOptions(args []string) (Options, error) {
	call, err := command().Parse(args)
	if err != nil {
		return Options{}, usageError(cli.ExplainFlagError(err, args))
	}
	if len(call.Operands) > 0 {
		return Options{}, usageError(fmt.Errorf("unexpected argument %q: it takes only options, and --name names a box", call.Operands[0]))
	}
	o := Options{
		Name: call.Value("name"), AllowApply: call.Bool("allow-apply"), Why: call.ValueOr("why", "true") == "true",
		Version: call.Bool("version"), Explain: call.Bool("explain"),
	}
	if call.Has("name") && o.Name == "" {
		return o, usageError(errors.New("--name is empty"))
	}
	create := cli.Box.Verb("create")
	for _, flag := range call.Flags {
		if create.HasOption(flag.Name) && flag.Name != "json" {
			o.boxFlags = append(o.boxFlags, "--"+flag.Name+"="+flag.Value)
		}
	}
	return o, nil
}

// usageError leaves out the synopsis that package cli adds, which is for lockrun's own commands.
func usageError(err error) error {
	if errors.Is(err, cli.ErrHelp) {
		return err
	}
	cause, _, _ := strings.Cut(strings.TrimPrefix(err.Error(), program+": "), "; usage: ")
	return fmt.Errorf("%s: %s (see %[1]s --help)", program, cause)
}

// boxOptions returns the options of the box that the flags describe. An operator's --why=false comes later, and wins.
func boxOptions(flags []string) *lockrun.BoxOptions {
	return &lockrun.BoxOptions{Policy: lockrun.Policy{Why: true, Flags: flags}}
}
