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
	case len(p.Labels) > 0:
		err = errors.New("--label is for lockrun box create; a single command leaves nothing to find by a label")
	case len(command) == 0 && !p.Explain && p.Image == "":
		err = errors.New("no command: put it after --, as in: lockrun -- python3 script.py")
	}
	return p, command, err
}

// ParseFlags parses a command's arguments, and applies any presets and policy files, and then the policy's flags to p.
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
	err = p.loadFilesOf(call)
	known := options()
	p.addLayer(func() {
		for _, flag := range call.Flags {
			if flag.Name == "timeout" && isZero(flag.Value) && !command.HasOption("policy") { // it overrides a box's own
				p.Timeout = NoTimeout
			} else if option := find(known, flag.Name); option != nil {
				if setErr := p.setFrom("", option, flag.Value); setErr != nil && err == nil {
					err = fmt.Errorf("--%s %q: %w", flag.Name, flag.Value, setErr)
				}
			}
		}
	})
	return p, call, cmp.Or(err, p.check())
}

// loadFilesOf reads a call's presets and policy files, in the order in which it names them.
func (p *Policy) loadFilesOf(call *cli.Call) error {
	files := loader{policy: p}
	for _, flag := range call.Flags {
		switch flag.Name {
		case "preset":
			if err := files.loadPreset(flag.Value); err != nil {
				return err
			}
		case "policy":
			path, err := parsePath(flag.Value)
			if err != nil {
				return fmt.Errorf("--policy %q: %w", flag.Value, err)
			}
			if err := files.loadFile(path); err != nil {
				return err
			}
			p.Files = append(p.Files, path)
		}
	}
	return nil
}

// addLayer calls apply, which sets the options of one file or of the flags. If that shares a path that
// an earlier layer shares too, the later share wins, unless it is an optional one whose own source is missing.
func (p *Policy) addLayer(apply func()) {
	lists := p.shareLists()
	earlier := make([][]Share, len(lists))
	for i, list := range lists {
		earlier[i], *list = *list, nil
	}
	if apply(); p.exposed != nil {
		p.addExceptions()
	}
	certain, optional := slices.Concat(p.Read, p.Write, p.Cow), slices.Concat(p.ReadTry, p.WriteTry)
	isReplaced := func(old Share) bool {
		hasItsPlace := func(share Share) bool { return share.target() == old.target() }
		return slices.ContainsFunc(certain, hasItsPlace) || slices.ContainsFunc(optional, func(share Share) bool {
			return hasItsPlace(share) && (share.Source == old.Source || !share.IsMissing())
		})
	}
	for i, list := range lists {
		*list = append(slices.DeleteFunc(earlier[i], isReplaced), *list...)
	}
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
	case p.Repo != "" && p.hasPatternsOfAnotherRepo():
		return fmt.Errorf("--repo %s is not the repository around the working directory, which a preset's patterns are for; run lockrun there", p.Repo)
	case p.OnIdle != "" && p.IdleTimeout == 0:
		return errors.New("--on-idle needs --idle-timeout")
	}
	return p.checkNetwork()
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
