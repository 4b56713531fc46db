package main

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/spf13/pflag"

	"github.com/lockrun/lockrun/internal/oci"
)

// exitExecFailed is runc's status for an exec that did not start.
const exitExecFailed = 255

// processFlags change the container's own process into the one to run.
type processFlags struct {
	flags                      *pflag.FlagSet
	cwd, user, apparmor, label string
	env, caps, gids            []string
	tty, noNewPrivileges       bool
}

func defineExec(flags *pflag.FlagSet) action {
	var options oci.ExecOptions
	attachmentFlags(flags, &options.Attachment)
	flags.BoolVarP(&options.Detach, "detach", "d", false, "return once the process has started")
	flags.BoolVar(&options.IgnorePaused, "ignore-paused", false, "wait for a paused container instead of failing")
	file := flags.StringP("process", "p", "", "read the whole process from the JSON `FILE`")
	subgroups := flags.StringArray("cgroup", nil, "run in an existing child cgroup: `[CONTROLLER:]PATH`")
	p := processFlags{flags: flags}
	flags.StringVar(&p.cwd, "cwd", "", "the working `DIR`")
	flags.StringVarP(&p.user, "user", "u", "", "`UID[:GID]`")
	flags.StringArrayVarP(&p.gids, "additional-gids", "g", nil, "a further group `GID`")
	flags.StringArrayVarP(&p.env, "env", "e", nil, "set `NAME=VALUE`")
	flags.StringArrayVarP(&p.caps, "cap", "c", nil, "add the capability `NAME`")
	flags.StringVar(&p.apparmor, "apparmor", "", "the AppArmor `PROFILE`")
	flags.StringVar(&p.label, "process-label", "", "the SELinux `LABEL`")
	flags.BoolVarP(&p.tty, "tty", "t", false, "give it a terminal")
	flags.BoolVar(&p.noNewPrivileges, "no-new-privs", false, "set no_new_privs")

	run := func(runtime oci.Runtime, args []string) (status int, err error) {
		if options.Subgroups, err = parseSubgroups(*subgroups); err != nil {
			return 0, err
		}
		options.Edit = func(process *specs.Process) error { return p.edit(process, args[1:]) }
		if *file != "" {
			if options.Process, err = oci.ReadProcess(*file); err != nil {
				return 0, err
			}
		}
		c, err := runtime.Load(args[0])
		if err != nil {
			return 0, err
		}
		return c.Exec(options)
	}
	return func(runtime oci.Runtime, args []string) (int, error) {
		status, err := run(runtime, args)
		if err != nil {
			return exitExecFailed, failed("exec", err)
		}
		return status, nil
	}
}

func (p *processFlags) edit(process *specs.Process, command []string) error {
	if len(command) > 0 && command[0] == "--" {
		command = command[1:]
	}
	if len(command) == 0 {
		return errors.New("exec args cannot be empty")
	}
	process.Args, process.Terminal = command, p.tty
	process.Env = append(process.Env, p.env...)
	process.Cwd = cmp.Or(p.cwd, process.Cwd)
	process.ApparmorProfile = cmp.Or(p.apparmor, process.ApparmorProfile)
	process.SelinuxLabel = cmp.Or(p.label, process.SelinuxLabel)
	if p.flags.Changed("no-new-privs") {
		process.NoNewPrivileges = p.noNewPrivileges
	}
	if len(p.caps) > 0 {
		process.Capabilities = cmp.Or(process.Capabilities, &specs.LinuxCapabilities{})
		caps := process.Capabilities
		caps.Bounding, caps.Effective, caps.Permitted = append(caps.Bounding, p.caps...), append(caps.Effective, p.caps...), append(caps.Permitted, p.caps...)
		if caps.Inheritable != nil { // never inheritable unless the config says so
			caps.Ambient = append(caps.Ambient, p.caps...)
		}
	}
	return p.editUser(&process.User)
}

func (p *processFlags) editUser(user *specs.User) (err error) {
	parse := func(text string) uint32 {
		id, parseErr := strconv.ParseUint(text, 10, 32)
		if parseErr != nil {
			err = fmt.Errorf("%q is not a numeric user or group id", text)
		}
		return uint32(id)
	}
	if p.flags.Changed("user") {
		uid, gid, hasGID := strings.Cut(p.user, ":")
		if user.UID = parse(uid); hasGID {
			user.GID = parse(gid)
		}
	}
	for _, gid := range p.gids {
		user.AdditionalGids = append(user.AdditionalGids, parse(gid))
	}
	return err
}

func parseSubgroups(values []string) (map[string]string, error) {
	paths := map[string]string{}
	for _, value := range values {
		controllers, path, named := strings.Cut(value, ":")
		if !named {
			controllers, path = "", value
		}
		for controller := range strings.SplitSeq(controllers, ",") {
			if _, repeated := paths[controller]; repeated || controller == "" && (named || len(values) > 1) {
				return nil, fmt.Errorf("invalid --cgroup argument: %s (give one path, or each controller once)", value)
			}
			paths[controller] = path
		}
	}
	return paths, nil
}
