package oci

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
)

// Kill signals the container's first process, or with all, every process.
func (c *Container) Kill(signal unix.Signal, all bool) error {
	if all || signal == unix.SIGKILL && c.record.SharesPids {
		if pids, _ := c.cgroup.Pids(); len(pids) > 0 {
			return c.cgroup.SignalAll(signal)
		}
	}
	pidfd, err := c.process.open()
	if all && errors.Is(err, ErrNotRunning) {
		return nil
	} else if err != nil {
		return err
	}
	defer unix.Close(pidfd)
	return c.signal(pidfd, signal)
}

func (c *Container) signal(pidfd int, signal unix.Signal) error {
	if err := unix.PidfdSendSignal(pidfd, signal, nil, 0); errors.Is(err, unix.ESRCH) {
		return ErrNotRunning
	} else if err != nil {
		return fmt.Errorf("send signal %d: %w", signal, err)
	}
	if signal == unix.SIGKILL && c.cgroup.Frozen() {
		return c.cgroup.Freeze(false) // in v1 a frozen process cannot die
	}
	return nil
}

// Pause freezes every process.
func (c *Container) Pause() error {
	if err := c.lockAndReload(); err != nil {
		return err
	}
	defer c.dir.unlock()
	if status := c.status(); status != specs.StateRunning && status != specs.StateCreated {
		return fmt.Errorf("%w: it is %s", ErrNotRunning, status)
	}
	return c.cgroup.Freeze(true)
}

// Resume thaws a paused container.
func (c *Container) Resume() error {
	// This takes no lock, because its holder may be waiting for the frozen process.
	if status := c.status(); status != statePaused {
		return fmt.Errorf("container not paused: it is %s", status)
	}
	return c.cgroup.Freeze(false)
}

// Pids lists the container's processes.
func (c *Container) Pids() ([]int, error) {
	pids, err := c.cgroup.Pids()
	if err != nil && c.status() != specs.StateStopped {
		return nil, fmt.Errorf("unable to get all container pids: %w", err)
	}
	return append([]int{}, pids...), nil
}

// Update changes the limits that are set in resources.
func (c *Container) Update(resources specs.LinuxResources) error {
	if err := c.lockAndReload(); err != nil {
		return err
	}
	defer c.dir.unlock()
	if c.status() == specs.StateStopped {
		return ErrNotRunning
	}
	config, err := c.config()
	if err != nil {
		return err
	}
	configured := cmp.Or(config.Linux.Resources, &specs.LinuxResources{})
	// Podman repeats the container's own rules in every update.
	if len(resources.Devices) > 0 && !reflect.DeepEqual(resources.Devices, configured.Devices) {
		c.events.Emit(event.DeviceRulesNotUpdated{})
	}
	var current specs.LinuxResources
	if updated, err := c.dir.load(resourcesFile, &current); err != nil {
		return err
	} else if !updated {
		current = *configured
	}
	if current, err = c.cgroup.Update(current, resources, c.events); err != nil {
		return err
	}
	return c.dir.save(resourcesFile, current)
}
