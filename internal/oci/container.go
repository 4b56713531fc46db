// Package oci is lockrun as an OCI runtime: containers' lifecycle and stored state, on top of the engine.
//
// Many of its error messages use runc's words, because engines and runc's test suite match them.
package oci

import (
	"errors"
	"fmt"
	"os/user"
	"strconv"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/cgroups"
	"github.com/lockrun/lockrun/internal/event"
)

// statePaused is runc's addition to the specification's states.
const statePaused specs.ContainerState = "paused"

// Runtime is the settings that every command shares.
type Runtime struct {
	// root is the directory of containers' state.
	root string
	// rootIsDefault is set if the user did not choose root. It is then no error if root is missing.
	rootIsDefault bool
	// homeRoot, if set, is a second directory in which containers are looked for.
	homeRoot string
	Driver   cgroups.Driver
	// Profile names a Landlock profile for every container that is created.
	Profile string
	// Events receives the warnings.
	Events event.Sink
}

// record describes a container. It is stored before anything else is created for the container.
type record struct {
	Version     int               `json:"version"`
	OCIVersion  string            `json:"ociVersion"`
	ID          string            `json:"id"`
	Bundle      string            `json:"bundle"`
	Rootfs      string            `json:"rootfs"`
	Created     time.Time         `json:"created"`
	Annotations map[string]string `json:"annotations,omitempty"`
	Cgroup      cgroups.Location  `json:"cgroup"`
	// SharesPids is set if it has no pid namespace of its own, so its processes can outlive the first one.
	SharesPids   bool         `json:"sharesPids,omitempty"`
	NoNewKeyring bool         `json:"noNewKeyring,omitempty"`
	Poststop     []specs.Hook `json:"poststop,omitempty"`
	// HostMount, for a container without a mount namespace, is the id of the mount that its root covers.
	HostMount uint64 `json:"hostMount,omitempty"`
	// CacheDir has the compiled seccomp filter. Podman gives `start` none of the variables that lead there.
	CacheDir string `json:"cacheDir,omitempty"`
}

// Container is a container that exists.
type Container struct {
	dir     *stateDir
	record  record
	process processID
	cgroup  *cgroups.Container
	events  event.Sink
}

// Load finds a container.
func (r Runtime) Load(id string) (*Container, error) {
	dir, err := openStateDir(r.rootOf(id), id)
	if err != nil {
		return nil, err
	}
	c := &Container{dir: dir, events: r.Events}
	if err := c.load(id); err != nil {
		unix.Close(dir.fd)
		return nil, err
	}
	return c, nil
}

func (c *Container) load(id string) error {
	found, err := c.dir.load(recordFile, &c.record)
	switch {
	case err != nil:
		return err
	case !found:
		return fmt.Errorf("%w: %s", ErrNotExist, id)
	case c.record.Version != stateVersion:
		return fmt.Errorf("%s has state of version %d; this lockrun reads version %d", c.dir.path, c.record.Version, stateVersion)
	}
	if _, err := c.dir.load(processFile, &c.process); err != nil {
		return err
	}
	c.cgroup, err = cgroups.Open(c.record.Cgroup)
	return err
}

// lockAndReload locks the container and reads its state again. The caller must unlock it.
func (c *Container) lockAndReload() error {
	if err := c.dir.lock(); err != nil {
		return err
	}
	err := c.load(c.record.ID)
	if err != nil {
		c.dir.unlock()
	}
	return err
}

// config returns the config that the container was created with.
func (c *Container) config() (*config, error) {
	text, err := c.dir.read(configFile)
	if err != nil {
		return nil, err
	}
	return parseConfig(text, c.record.Bundle, nil) // create has already given the warnings
}

// status is derived from the kernel and from which files exist, so it is right after any crash.
func (c *Container) status() specs.ContainerState {
	pidfd, err := c.process.open()
	if err != nil {
		if c.process.Pid == 0 && c.dir.isLocked() {
			return specs.StateCreating
		}
		return specs.StateStopped
	}
	unix.Close(pidfd)
	switch {
	case c.cgroup.Frozen():
		return statePaused
	case c.dir.has(createdFile):
		return specs.StateCreated
	case c.dir.has(startedFile):
		return specs.StateRunning
	}
	return specs.StateCreating
}

func (c *Container) ociState(status specs.ContainerState, pid int) specs.State {
	return specs.State{Version: specs.Version, ID: c.record.ID, Status: status, Pid: pid, Bundle: c.record.Bundle, Annotations: c.record.Annotations}
}

// State is a container as `state` and `list` print it, in runc's shape.
type State struct {
	Version     string               `json:"ociVersion"`
	ID          string               `json:"id"`
	Pid         int                  `json:"pid"`
	Status      specs.ContainerState `json:"status"`
	Bundle      string               `json:"bundle"`
	Rootfs      string               `json:"rootfs"`
	Created     time.Time            `json:"created"`
	Annotations map[string]string    `json:"annotations,omitempty"`
	Owner       string               `json:"owner"`
}

// State returns the container's state.
func (c *Container) State() State {
	r := c.record
	state := State{Version: r.OCIVersion, ID: r.ID, Status: c.status(), Bundle: r.Bundle, Rootfs: r.Rootfs, Created: r.Created, Annotations: r.Annotations}
	if state.Status != specs.StateStopped {
		state.Pid = c.process.Pid
	}
	return state
}

// List returns every container's state, by id.
func (r Runtime) List() ([]State, error) {
	ids, err := r.storedIDs()
	if err != nil {
		return nil, err
	}
	var states []State
	for _, id := range ids {
		c, err := r.Load(id)
		if err != nil {
			if !errors.Is(err, ErrNotExist) {
				r.Events.Emit(event.Failure{Err: err})
			}
			continue
		}
		state := c.State()
		state.Owner = c.owner()
		unix.Close(c.dir.fd)
		states = append(states, state)
	}
	return states, nil
}

func (c *Container) owner() string {
	var stat unix.Stat_t
	_ = unix.Fstat(c.dir.fd, &stat)
	uid := strconv.Itoa(int(stat.Uid))
	if owner, err := user.LookupId(uid); err == nil {
		return owner.Username
	}
	return "#" + uid
}
