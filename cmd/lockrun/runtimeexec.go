package main

import (
	"fmt"
	"strings"

	"github.com/lockrun/lockrun/internal/oci"
)

// exitExecFailed is runc's status for an exec that did not start.
const exitExecFailed = 255

func execInContainer(r *runtimeCall) error {
	attachment, err := r.attachment()
	if err != nil {
		return err
	}
	if r.status, err = execProcess(r, oci.ExecOptions{Attachment: attachment, IgnorePaused: r.Bool("ignore-paused")}); err != nil {
		r.status = exitExecFailed
	}
	return failed("exec", err)
}

func execProcess(r *runtimeCall, options oci.ExecOptions) (status int, err error) {
	if options.Subgroups, err = parseSubgroups(r.Values("cgroup")); err != nil {
		return 0, err
	}
	options.Edit = r.processEdit().Apply
	if file := r.Value("process"); file != "" {
		if options.Process, err = r.runtime.ReadProcess(file); err != nil {
			return 0, err
		}
	}
	c, err := r.runtime.Load(r.Operands[0])
	if err != nil {
		return 0, err
	}
	return c.Exec(options)
}

func (r *runtimeCall) processEdit() oci.ProcessEdit {
	edit := oci.ProcessEdit{
		Args: r.Operands[1:], Env: r.Values("env"), Cwd: r.Value("cwd"), Terminal: r.Bool("tty"),
		ApparmorProfile: r.Value("apparmor"), SelinuxLabel: r.Value("process-label"),
		Capabilities: r.Values("cap"), Groups: r.Values("additional-gids"),
	}
	if r.Operand(1, "") == "--" {
		edit.Args = edit.Args[1:]
	}
	if r.Has("user") {
		edit.User = new(r.Value("user"))
	}
	if r.Has("no-new-privs") {
		edit.NoNewPrivileges = new(r.Bool("no-new-privs"))
	}
	return edit
}

// parseSubgroups reads the values of --cgroup, each [CONTROLLER,...:]PATH.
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
