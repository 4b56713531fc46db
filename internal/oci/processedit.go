package oci

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
)

// ProcessEdit is how exec's options turn a container's own process into the one to run.
// Env, Capabilities and Groups are added to the process's. An empty string or a nil pointer changes nothing.
type ProcessEdit struct {
	Args, Env, Capabilities, Groups    []string
	Cwd, ApparmorProfile, SelinuxLabel string
	Terminal                           bool
	// User is UID[:GID].
	User            *string
	NoNewPrivileges *bool
}

// Apply changes the process.
func (e ProcessEdit) Apply(process *specs.Process) error {
	if len(e.Args) == 0 {
		return errors.New("exec args cannot be empty")
	}
	process.Args, process.Terminal = e.Args, e.Terminal
	process.Env = append(process.Env, e.Env...)
	process.Cwd = cmp.Or(e.Cwd, process.Cwd)
	process.ApparmorProfile = cmp.Or(e.ApparmorProfile, process.ApparmorProfile)
	process.SelinuxLabel = cmp.Or(e.SelinuxLabel, process.SelinuxLabel)
	if e.NoNewPrivileges != nil {
		process.NoNewPrivileges = *e.NoNewPrivileges
	}
	if len(e.Capabilities) > 0 {
		process.Capabilities = cmp.Or(process.Capabilities, &specs.LinuxCapabilities{})
		caps := process.Capabilities
		caps.Bounding = append(caps.Bounding, e.Capabilities...)
		caps.Effective = append(caps.Effective, e.Capabilities...)
		caps.Permitted = append(caps.Permitted, e.Capabilities...)
		if caps.Inheritable != nil { // An ambient capability must be inheritable, which only the config can allow.
			caps.Ambient = append(caps.Ambient, e.Capabilities...)
		}
	}
	return e.applyToUser(&process.User)
}

func (e ProcessEdit) applyToUser(user *specs.User) (err error) {
	parse := func(text string) uint32 {
		id, parseErr := strconv.ParseUint(text, 10, 32)
		if parseErr != nil {
			err = fmt.Errorf("%q is not a numeric user or group id", text)
		}
		return uint32(id)
	}
	if e.User != nil {
		uid, gid, hasGID := strings.Cut(*e.User, ":")
		if user.UID = parse(uid); hasGID {
			user.GID = parse(gid)
		}
	}
	for _, gid := range e.Groups {
		user.AdditionalGids = append(user.AdditionalGids, parse(gid))
	}
	return err
}
