package oci

import (
	"errors"
	"fmt"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/cgroups"
	"github.com/lockrun/lockrun/internal/event"
)

// killTimeout is how long a killed container may take to die.
const killTimeout = 30 * time.Second

// stop kills the container's first process and waits for it.
func (c *Container) stop() error {
	pidfd, err := c.process.open()
	if errors.Is(err, ErrNotRunning) {
		return nil
	} else if err != nil {
		return err
	}
	defer unix.Close(pidfd)
	if err := c.signal(pidfd, unix.SIGKILL); err != nil && !errors.Is(err, ErrNotRunning) {
		return err
	}
	if !waitForExit(pidfd, killTimeout) {
		return errors.New("container init still running")
	}
	return nil
}

// killRemaining kills the processes that outlive the first one in a container without a pid namespace.
func (c *Container) killRemaining() {
	if !c.record.SharesPids {
		return
	}
	if err := c.cgroup.SignalAll(unix.SIGKILL); err != nil {
		c.events.Emit(event.Failure{Err: fmt.Errorf("kill the container's remaining processes: %w", err)})
	}
}

// Delete removes a container that has stopped or never started. With force it kills it first,
// and also removes whatever an interrupted call left behind.
func (r Runtime) Delete(id string, force bool) error {
	dir, err := openStateDir(r.rootOf(id), id)
	if err == nil {
		err = (&Container{dir: dir, events: r.Events}).delete(id, force)
	}
	if force && errors.Is(err, ErrNotExist) {
		return nil
	}
	return err
}

func (c *Container) delete(id string, force bool) error {
	// The process is killed before the lock is taken, because the lock's holder may be waiting for it.
	if force && c.load(id) == nil {
		_ = c.stop() // tried again below
	}
	if err := c.dir.lock(); err != nil {
		return err
	}
	defer c.dir.unlock()
	if err := c.load(id); errors.Is(err, ErrNotExist) {
		return errors.Join(err, c.dir.remove())
	} else if err != nil {
		if !force || c.record.Version > stateVersion {
			return err
		}
		return c.salvage(err)
	}
	if status := c.status(); !force && (status == specs.StateRunning || status == statePaused) {
		return fmt.Errorf("cannot delete container %s that is not stopped: %s", id, status)
	}
	if err := c.stop(); err != nil {
		return err
	}
	return c.destroy()
}

// salvage removes as much of a container as its damaged state still names.
func (c *Container) salvage(damage error) error {
	c.events.Emit(event.Failure{Err: damage})
	if cgroup, err := cgroups.Open(c.record.Cgroup); err == nil && len(c.record.Cgroup.Dirs) > 0 {
		c.cgroup, c.record.SharesPids = cgroup, true
		return c.destroy()
	}
	if _, err := c.dir.load(processFile, &c.process); err == nil {
		if pidfd, err := c.process.open(); err == nil {
			_ = unix.PidfdSendSignal(pidfd, unix.SIGKILL, nil, 0)
			unix.Close(pidfd)
		}
	}
	return c.dir.remove()
}

// destroy removes all that is left once the first process is gone. The state goes last, so that a
// failure can be tried again.
func (c *Container) destroy() error {
	c.killRemaining()
	if err := c.cgroup.Remove(); err != nil {
		return err
	}
	if id := c.record.HostMount; id != 0 && mountID(c.record.Rootfs) != id {
		if err := unix.Unmount(c.record.Rootfs, unix.MNT_DETACH); err != nil && !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ENOENT) {
			return fmt.Errorf("unmount %s: %w", c.record.Rootfs, err)
		}
	}
	if err := c.dir.remove(); err != nil {
		return fmt.Errorf("unable to remove container state dir: %w", err)
	}
	// Each hook runs separately, so that a failure does not keep the others from cleaning up.
	for i := range c.record.Poststop {
		if err := c.runHostHooks("poststop", c.record.Poststop[i:i+1], specs.StateStopped, 0); err != nil {
			c.events.Emit(event.Failure{Err: err})
		}
	}
	return nil
}

func mountID(path string) uint64 {
	var stat unix.Statx_t
	_ = unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_MNT_ID, &stat)
	return stat.Mnt_id
}
