package oci

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/lockrun/lockrun/internal/engine"
	"github.com/lockrun/lockrun/internal/seccomp"
)

var hookNames = []string{"prestart", "createRuntime", "createContainer", "startContainer", "poststart", "poststop"}

// hookError is the failure of a hook.
type hookError struct{ error }

func (e hookError) Unwrap() error { return e.error }

func prestartHooks(hooks *specs.Hooks) []specs.Hook {
	return hooks.Prestart //nolint:staticcheck // Docker still sets up its network with it
}

func checkHooks(hooks *specs.Hooks) error {
	if hooks == nil {
		return nil
	}
	all := slices.Concat(prestartHooks(hooks), hooks.CreateRuntime, hooks.CreateContainer, hooks.StartContainer, hooks.Poststart, hooks.Poststop)
	for _, hook := range all {
		if hook.Path == "" || hook.Timeout != nil && *hook.Timeout <= 0 {
			return fmt.Errorf("hook %q needs a path, and its timeout must be above zero", hook.Path)
		}
	}
	return nil
}

// runHooks stops at the first hook that fails. A hook without an environment gets env.
func (c *Container) runHooks(name string, hooks []specs.Hook, status specs.ContainerState, pid int, env []string,
	run func(hook specs.Hook, state []byte) error,
) error {
	if len(hooks) == 0 {
		return nil
	}
	state, err := json.Marshal(c.ociState(status, pid))
	if err != nil {
		return err
	}
	for i, hook := range hooks {
		if len(hook.Env) == 0 {
			hook.Env = env
		}
		if err := run(hook, state); err != nil {
			return hookError{fmt.Errorf("error running %s hook #%d: %w", name, i, err)}
		}
	}
	return nil
}

func (c *Container) runHostHooks(name string, hooks []specs.Hook, status specs.ContainerState, pid int) error {
	if len(hooks) == 0 {
		return nil
	}
	dir := c.record.Bundle
	if _, err := os.Stat(dir); err != nil { // an engine may remove the bundle before the last delete
		dir = "/"
	}
	return c.runHooks(name, hooks, status, pid, os.Environ(), func(hook specs.Hook, state []byte) error {
		return engine.RunHostHook(hook, state, dir)
	})
}

func (c *Container) runContainerHooks(name string, hooks []specs.Hook, status specs.ContainerState,
	process *engine.Process, env []string, filter *seccomp.Filter, listen func(fd int) error,
) error {
	if len(hooks) == 0 {
		return nil
	}
	pid, err := process.OwnPid()
	if err != nil {
		return err
	}
	return c.runHooks(name, hooks, status, pid, env, func(hook specs.Hook, state []byte) error {
		return process.RunHook(hook, state, filter, listen)
	})
}
