package policy

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

// ErrHelp means that the arguments ask for help.
var ErrHelp = pflag.ErrHelp

// Parse reads "[OPTIONS] -- CMD [ARG...]". The flags override a --policy file. Even with an error,
// the policy has the result path if one was given, so that the failure can be written there.
func Parse(args []string) (Policy, []string, error) {
	var command []string
	if i := slices.Index(args, "--"); i >= 0 {
		args, command = args[:i], args[i+1:]
	}
	settings, policyFile, err := scan(args)
	if err != nil {
		return Policy{Result: findResult(args)}, nil, err
	}

	p, file := Default(), Policy{}
	if policyFile != "" {
		err = p.readFile(policyFile)
		file, p.Read, p.Write, p.Cow = p, nil, nil, nil
	}
	for _, s := range settings {
		if setErr := s.option.set(&p, s.value); setErr != nil && err == nil {
			err = fmt.Errorf("--%s %q: %w", s.option.name, s.value, setErr)
		}
	}
	p.overrideShares(file)
	if err == nil && len(command) == 0 && !p.Explain {
		err = errors.New("no command: put it after --, as in: lockrun -- python3 script.py")
	}
	return p, command, err
}

type setting struct {
	option option
	value  string
}

// scan returns the flags in order, and apart from them the policy file, which must be read first.
func scan(args []string) (settings []setting, policyFile string, err error) {
	if len(args) == 0 {
		return nil, "", nil
	}
	flags := pflag.NewFlagSet("lockrun", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.SetInterspersed(false)
	flags.Usage = func() {}
	flags.Func("policy", "", func(value string) (err error) {
		if policyFile != "" {
			return errors.New("only one policy file can be given")
		}
		policyFile, err = parsePath(value)
		return err
	})
	for _, option := range options() {
		record := func(value string) error {
			settings = append(settings, setting{option, value})
			return nil
		}
		if option.kind == switchKind {
			flags.BoolFunc(option.name, "", record)
		} else {
			flags.FuncP(option.name, option.short, "", record)
		}
	}
	if err := flags.Parse(args); err != nil {
		return nil, "", fmt.Errorf("%w (see lockrun --help)", err)
	}
	if flags.NArg() > 0 {
		return nil, "", fmt.Errorf("unknown command %q; to run it in a sandbox, put -- before it", flags.Arg(0))
	}
	return settings, policyFile, nil
}

// findResult picks --result out of arguments that do not parse.
func findResult(args []string) (path string) {
	for i, arg := range args {
		if value, ok := strings.CutPrefix(arg, "--result="); ok {
			path, _ = parsePath(value)
		} else if arg == "--result" && i+1 < len(args) {
			path, _ = parsePath(args[i+1])
		}
	}
	return path
}
