package oci

import (
	"errors"
	"fmt"
	"os"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/lockrun/lockrun/internal/engine"
	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/landlock"
	"github.com/lockrun/lockrun/internal/seccomp"
)

// Start runs the program of a created container.
func (c *Container) Start() error {
	if err := c.lockAndReload(); err != nil {
		return err
	}
	defer c.dir.unlock()
	switch status := c.status(); status {
	case specs.StateCreated:
	case specs.StateStopped:
		return errors.New("cannot start a container that has stopped")
	case specs.StateRunning:
		return errors.New("cannot start an already running container")
	default:
		return fmt.Errorf("cannot start a container in the %s state", status)
	}
	config, err := c.config()
	if err != nil {
		return err
	}
	filter, err := loadFilter(config.Linux.Seccomp, c.record.CacheDir)()
	if err != nil {
		return err
	}
	var rulesets []*landlock.Ruleset
	if _, err := c.dir.load(rulesetsFile, &rulesets); err != nil {
		return err
	}
	var program engine.Program
	if _, err := c.dir.load(createdFile, &program); err != nil {
		return err
	}
	notifications, err := c.listenForReadiness()
	if err != nil {
		return err
	}
	socket, err := dial(c.dir.socketPath(startSocket))
	if err != nil {
		return fmt.Errorf("reach the container's process: %w", err)
	}
	process, err := engine.Resume(socket)
	if err == nil {
		err = c.launch(process, program, config, guardPorts(filter, rulesets))
	}
	if err != nil {
		return errors.Join(err, c.undoStart(err))
	}
	notifications.forward(c.process, c.process.Pid)
	return nil
}

// undoStart stops a container that failed to start. If a hook is the cause, the specification has it destroyed too.
func (c *Container) undoStart(cause error) error {
	if err := c.stop(); err != nil || !errors.As(cause, &hookError{}) {
		return err
	}
	if c.dir.lock() != nil {
		return nil // someone has deleted it already
	}
	return c.destroy()
}

// launch runs the startContainer hooks, the program and the poststart hooks. It unlocks the container
// before the poststart hooks, because they may call lockrun.
func (c *Container) launch(process *engine.Process, program engine.Program, config *config, filter *seccomp.Filter) error {
	defer process.Release()
	listen := c.seccompAgent(config.Linux.Seccomp, specs.StateCreating, c.process.Pid)
	if err := c.runContainerHooks("startContainer", config.Hooks.StartContainer, specs.StateCreated, process, program.Env, filter, listen); err != nil {
		return err
	}
	// This comes first, because the program may ask for its own state at once.
	if err := c.dir.markStarted(); err != nil {
		return err
	}
	if err := process.Exec(program, filter, listen); err != nil {
		return fmt.Errorf("unable to start container process: %w", err)
	}
	c.dir.unlock()
	return c.runHostHooks("poststart", config.Hooks.Poststart, specs.StateRunning, c.process.Pid)
}

// RunOptions are the flags of `run`.
type RunOptions struct {
	CreateOptions
	Keep, NoSubreaper bool
}

// Run creates and starts a container. Unless it detaches, it then waits, deletes the container and
// returns the program's exit status.
func (r Runtime) Run(options RunOptions) (int, error) {
	signals, err := options.catchSignals(!options.NoSubreaper)
	if err != nil {
		return 0, err
	}
	c, err := r.create(options.CreateOptions)
	if err != nil {
		return 0, err
	}
	filter, _ := c.filter() // create has checked it
	notifications, err := c.listenForReadiness()
	if err == nil {
		err = c.launch(c.first, c.program, c.config, guardPorts(filter, c.rulesets))
	}
	if err != nil {
		c.attached.removePidFile()
		if lockErr := c.dir.lock(); lockErr != nil {
			return 0, err
		}
		return 0, c.abandon(err)
	}
	if options.Detach {
		notifications.forward(c.process, c.process.Pid)
		return 0, nil
	}
	if notifications != nil {
		go notifications.forward(c.process, os.Getpid())
	}
	status := c.attached.wait(c.process.Pid, signals, c.killRemaining)
	if !options.Keep && c.dir.lock() == nil { // otherwise someone has deleted it already
		if err := c.destroy(); err != nil {
			c.events.Emit(event.Failure{Err: err})
		}
	}
	return status, nil
}
