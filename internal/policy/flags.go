package policy

import (
	"cmp"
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
	all := args
	if i := slices.Index(args, "--"); i >= 0 {
		args, command = args[:i], args[i+1:]
	}
	p, operands, err := ParseWithOperands(args, Default())
	if errors.Is(err, ErrHelp) {
		err = ExplainFlagError(err, all)
	}
	switch {
	case len(operands) > 0:
		err = fmt.Errorf("unknown command %q; to run it in a sandbox, put -- before it", operands[0])
	case err != nil:
	case p.IdleTimeout > 0 || p.TTL > 0:
		err = errors.New("--idle-timeout and --ttl are for lockrun box create; a single command takes --timeout")
	case len(command) == 0 && !p.Explain && p.Image == "":
		err = errors.New("no command: put it after --, as in: lockrun -- python3 script.py")
	}
	return p, command, err
}

// ParseWithOperands is [Parse] for options, which change p, among other words, which it returns.
func ParseWithOperands(args []string, p Policy) (Policy, []string, error) {
	settings, policyFile, operands, err := scan(args)
	if err != nil {
		return Policy{Result: FindResult(args)}, operands, err
	}
	var file Policy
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
	return p, operands, cmp.Or(err, p.check())
}

// check refuses options that contradict each other.
func (p Policy) check() error {
	switch {
	case p.Image != "" && p.Rootfs != "":
		return errors.New("--image and --rootfs both name a root filesystem; give one")
	case p.Entrypoint != "" && p.Image == "":
		return errors.New("--entrypoint needs --image")
	case p.Apply != "" && p.Apply != ApplyNever && len(p.Cow) == 0:
		return errors.New("--apply needs a --cow directory")
	case p.OnIdle != "" && p.IdleTimeout == 0:
		return errors.New("--on-idle needs --idle-timeout")
	case p.Net == NetHost && len(p.AllowHosts) > 0:
		return errors.New("--net host reaches every host, so --allow-host would hold nothing; give one")
	case p.Net == NetHost && len(p.Publish) > 0:
		return errors.New("with --net host the command's ports are the host's already; leave out --publish")
	}
	return nil
}

type setting struct {
	option option
	value  string
}

// scan returns the flags in order, and apart from them the policy file, which must be read first.
func scan(args []string) (settings []setting, policyFile string, operands []string, err error) {
	if len(args) == 0 {
		return nil, "", nil, nil
	}
	flags := pflag.NewFlagSet("lockrun", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.SetInterspersed(true)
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
			if option.name == "timeout" && isWord(value) && slices.Contains(args, "-t") { // Docker's -t has taken the next word
				if _, err := ParseDuration(value); err != nil {
					return err
				}
			}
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
		return nil, "", flags.Args(), fmt.Errorf("%w (see lockrun --help)", ExplainFlagError(err, args))
	}
	return settings, policyFile, flags.Args(), nil
}

// FindResult picks --result out of arguments that do not parse.
func FindResult(args []string) (path string) {
	for i, arg := range args {
		if value, ok := strings.CutPrefix(arg, "--result="); ok {
			path, _ = parsePath(value)
		} else if arg == "--result" && i+1 < len(args) {
			path, _ = parsePath(args[i+1])
		}
	}
	return path
}
