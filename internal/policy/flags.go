package policy

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/lockrun/lockrun/internal/cli"
)

// Parse reads a single run's "[OPTIONS] -- CMD [ARG...]", as [ParseFlags] does, and returns the command too.
func Parse(args []string) (Policy, []string, error) {
	p, call, err := ParseFlags(&cli.Run, args, Default())
	_, command := cli.CutAtDashes(args)
	switch {
	case len(call.Operands) > 0:
		err = fmt.Errorf("unknown command %q; to run it in a sandbox, put -- before it", call.Operands[0])
	case err != nil:
	case p.IdleTimeout > 0 || p.TTL > 0:
		err = errors.New("--idle-timeout and --ttl are for lockrun box create; a single command takes --timeout")
	case len(command) == 0 && !p.Explain && p.Image == "":
		err = errors.New("no command: put it after --, as in: lockrun -- python3 script.py")
	}
	return p, command, err
}

// ParseFlags parses a command's arguments, and applies any --policy file and then the policy's flags to p.
// Even with an error, the policy has the --result path, so that the failure can be written there.
func ParseFlags(command *cli.Command, args []string, p Policy) (Policy, *cli.Call, error) {
	call, err := command.Parse(args)
	if err != nil {
		if command.HasOption("result") {
			p.Result = findResult(args)
		}
		return p, call, err
	}
	if len(call.Flags) == 0 {
		return p, call, nil
	}
	var file Policy
	if paths := call.Values("policy"); paths != nil {
		err = p.readPolicyFlag(paths)
		file, p.Read, p.Write, p.Cow = p, nil, nil, nil
	}
	known := options()
	for _, flag := range call.Flags {
		if option := find(known, flag.Name); option != nil {
			if setErr := option.set(&p, flag.Value); setErr != nil && err == nil {
				err = fmt.Errorf("--%s %q: %w", flag.Name, flag.Value, setErr)
			}
		}
	}
	p.addSharesOf(file)
	return p, call, cmp.Or(err, p.check())
}

// readPolicyFlag reads the one file that --policy may name.
func (p *Policy) readPolicyFlag(paths []string) error {
	if len(paths) > 1 {
		return errors.New("--policy: only one policy file can be given")
	}
	path, err := parsePath(paths[0])
	if err != nil {
		return fmt.Errorf("--policy %q: %w", paths[0], err)
	}
	return p.readFile(path)
}

// addSharesOf puts a file's shares before those of the flags. If both share the same path, the flag wins.
func (p *Policy) addSharesOf(file Policy) {
	flagged := slices.Concat(p.Read, p.Write, p.Cow)
	kept := func(shares []Share) []Share {
		return slices.DeleteFunc(shares, func(share Share) bool {
			return slices.ContainsFunc(flagged, func(other Share) bool { return other.target() == share.target() })
		})
	}
	p.Read, p.Write = append(kept(file.Read), p.Read...), append(kept(file.Write), p.Write...)
	p.Cow = append(kept(file.Cow), p.Cow...)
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
		return errors.New("--net host reaches every host, so --allow-host would restrict nothing; give one")
	case p.Net == NetHost && len(p.Publish) > 0:
		return errors.New("with --net host the command's ports are the host's already; leave out --publish")
	}
	return nil
}

// findResult picks --result out of arguments that do not parse.
func findResult(args []string) (path string) {
	args, _ = cli.CutAtDashes(args)
	for i, arg := range args {
		if value, ok := strings.CutPrefix(arg, "--result="); ok {
			path, _ = parsePath(value)
		} else if arg == "--result" && i+1 < len(args) {
			path, _ = parsePath(args[i+1])
		}
	}
	return path
}
