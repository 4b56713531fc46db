package cgroups

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/opencontainers/cgroups"
	_ "github.com/opencontainers/cgroups/devices" // gives the managers their device filters
	"github.com/opencontainers/cgroups/manager"
	"github.com/opencontainers/runc/libcontainer/specconv"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
)

// errNoCgroup is usual for a rootless container.
var errNoCgroup = errors.New("the container has no cgroup of its own")

// Location is where an OCI container's cgroup is, and who manages it. It is part of the stored state.
type Location struct {
	// Dirs are by controller; "" is the unified hierarchy.
	Dirs     map[string]string `json:"dirs"`
	Systemd  bool              `json:"systemd,omitempty"`
	Rootless bool              `json:"rootless,omitempty"`
	// The parts of a systemd unit's name.
	Slice  string `json:"slice,omitempty"`
	Prefix string `json:"prefix,omitempty"`
	Name   string `json:"name,omitempty"`
}

// Container is an OCI container's cgroup.
type Container struct {
	Location
	manager   cgroups.Manager
	resources *cgroups.Resources
}

// Driver says how containers' cgroups are made.
type Driver struct {
	Systemd bool
	// Rootless lets a container without limits run without a cgroup if it cannot get one.
	Rootless bool
}

// Locate works out a new container's cgroup, and checks that it is free. It creates nothing.
func Locate(id string, spec *specs.Spec, driver Driver, events event.Sink) (*Container, error) {
	reportIgnored(spec.Linux.Resources, events)
	config, err := convert(id, spec, driver)
	if err != nil {
		return nil, err
	}
	m, err := manager.New(config)
	if err != nil {
		return nil, err
	}
	c := &Container{manager: m, resources: config.Resources, Location: Location{
		Dirs: maps.Clone(m.GetPaths()), Systemd: driver.Systemd, Rootless: driver.Rootless,
		Slice: config.Parent, Prefix: config.ScopePrefix, Name: config.Name,
	}}
	if pids, _ := c.Pids(); len(pids) > 0 {
		return nil, fmt.Errorf("container's cgroup is not empty: %d process(es) found", len(pids))
	}
	if c.Frozen() {
		return nil, errors.New("container's cgroup unexpectedly frozen")
	}
	return c, nil
}

func convert(id string, spec *specs.Spec, driver Driver) (*cgroups.Cgroup, error) {
	options := &specconv.CreateOpts{CgroupName: id, Spec: spec, UseSystemdCgroup: driver.Systemd, RootlessCgroups: driver.Rootless}
	config, err := specconv.CreateCgroupConfig(options, specconv.AllowedDevices)
	if err != nil {
		return nil, err
	}
	if driver.Systemd && spec.Linux.CgroupsPath == "" {
		config.ScopePrefix = "lockrun"
	}
	// If the config has no device rules, the filter is only worth its cost when the container can create device nodes.
	caps := spec.Process.Capabilities
	config.SkipDevices = (spec.Linux.Resources == nil || len(spec.Linux.Resources.Devices) == 0) &&
		(caps == nil || !slices.Contains(slices.Concat(caps.Bounding, caps.Permitted, caps.Inheritable), "CAP_MKNOD"))
	if driver.Systemd {
		config.OwnerUID = delegatee(spec)
	}
	return config, nil
}

// delegatee returns the host uid that should own the cgroup, or nil. That is the container's user, if the
// container has its own cgroup namespace and mounts cgroups writable.
func delegatee(spec *specs.Spec) *int {
	if !slices.Contains(spec.Linux.Namespaces, specs.LinuxNamespace{Type: specs.CgroupNamespace}) ||
		!slices.ContainsFunc(spec.Mounts, func(m specs.Mount) bool {
			return m.Source == "cgroup" && filepath.Clean(m.Destination) == mountPoint && !slices.Contains(m.Options, "ro")
		}) {
		return nil
	}
	uid := spec.Process.User.UID
	for _, m := range spec.Linux.UIDMappings {
		if uid >= m.ContainerID && uid-m.ContainerID < m.Size {
			return new(int(m.HostID + uid - m.ContainerID))
		}
	}
	if slices.ContainsFunc(spec.Linux.Namespaces, func(n specs.LinuxNamespace) bool { return n.Type == specs.UserNamespace }) {
		return nil
	}
	return new(int(uid))
}

// Open returns the cgroup of a container that exists.
func Open(location Location) (*Container, error) {
	m, err := manager.NewWithPaths(&cgroups.Cgroup{
		Systemd: location.Systemd, Rootless: location.Rootless, Parent: location.Slice, ScopePrefix: location.Prefix,
		Name: location.Name, Resources: &cgroups.Resources{SkipDevices: true},
	}, maps.Clone(location.Dirs))
	return &Container{Location: location, manager: m}, err
}

// Create makes the cgroup and sets its limits, with a process in it unless pid is -1. systemd can
// only make one around a process. It returns the directories that exist, which for a rootless
// container may be none.
func (c *Container) Create(pid int) (map[string]string, error) {
	err := c.manager.Apply(pid)
	if err != nil && !errors.Is(err, cgroups.ErrRootless) {
		return nil, fmt.Errorf("unable to apply cgroup configuration: %w", err)
	}
	if err == nil || !IsUnified() {
		if err := c.manager.Set(c.resources); err != nil {
			return nil, fmt.Errorf("set the cgroup's limits: %w", err)
		}
	}
	return c.existingDirs(), nil
}

func (c *Container) existingDirs() map[string]string {
	dirs := maps.Clone(c.Dirs)
	maps.DeleteFunc(dirs, func(_, dir string) bool { return !exists(dir) })
	return dirs
}

// Subgroups returns the cgroups for a process started by exec. sub names a child cgroup for each controller,
// or under "" for all of them. initPid is the container's first process.
func (c *Container) Subgroups(sub map[string]string, initPid int) (map[string]string, error) {
	dirs := c.existingDirs()
	for controller := range sub {
		if controller != "" && dirs[controller] == "" {
			return nil, fmt.Errorf("unknown controller %s in --cgroup", controller)
		}
	}
	for controller, base := range dirs {
		path, named := sub[controller]
		if !named {
			path = sub[""]
		}
		dirs[controller] = filepath.Join(base, path)
		if !strings.HasPrefix(dirs[controller]+"/", base+"/") {
			return nil, fmt.Errorf("bad sub cgroup path: %s", path)
		}
	}
	if !IsUnified() {
		return dirs, nil
	}
	// The first process may have left its cgroup, which may then be gone, and a cgroup that enables
	// controllers for children can have no processes. In both cases the new process joins the first.
	switch base := dirs[""]; {
	case base == "" && len(sub) > 0:
		return nil, fmt.Errorf("--cgroup: %w", errNoCgroup)
	case base == "", len(sub) == 0 && read(base, "cgroup.subtree_control") != "":
		paths, err := cgroups.ParseCgroupFile(fmt.Sprintf("/proc/%d/cgroup", initPid))
		if err != nil {
			return nil, fmt.Errorf("find the container's cgroup: %w", err)
		}
		// A rootless container may never have had a cgroup, and be in one that the caller cannot enter.
		if dir := filepath.Join(mountPoint, paths[""]); !c.Rootless || base != "" || canMove(ownPaths()[""], paths[""]) {
			dirs[""] = dir
		}
	}
	return dirs, nil
}

// canMove applies the kernel's rule: a move needs write access to the target and to the common ancestor.
func canMove(from, to string) bool {
	common := to
	for common != filepath.Dir(common) && !strings.HasPrefix(from+"/", common+"/") {
		common = filepath.Dir(common)
	}
	return writable(filepath.Join(mountPoint, to, "cgroup.procs")) && writable(filepath.Join(mountPoint, common, "cgroup.procs"))
}

// IsNearPidsLimit reports whether a directory's process limit leaves no room for two more.
func IsNearPidsLimit(dir string) bool {
	limit := read(dir, "pids.max")
	return limit != "" && limit != "max" && readNumber(dir, "pids.max", "") < readNumber(dir, "pids.current", "")+2
}

// Enter moves a process into each directory.
func Enter(dirs map[string]string, pid int) error {
	for _, dir := range dirs {
		if err := cgroups.WriteCgroupProc(dir, pid); err != nil {
			return fmt.Errorf("error adding pid %d to cgroups: %w", pid, err)
		}
	}
	return nil
}

// Pids lists the processes in the cgroup and beneath it. On v1 it reads every hierarchy. The library's
// manager reads only that of devices, which a container without a device filter does not join.
func (c *Container) Pids() ([]int, error) {
	dirs := c.existingDirs()
	if len(dirs) == 0 {
		return nil, errNoCgroup
	}
	var all []int
	for _, dir := range dirs {
		pids, err := cgroups.GetAllPids(dir)
		if err != nil && exists(dir) { // systemd removes a cgroup as soon as it is empty
			return nil, err
		}
		all = append(all, pids...)
	}
	slices.Sort(all)
	return slices.Compact(all), nil
}

// Stats returns the cgroup's counters.
func (c *Container) Stats() (*cgroups.Stats, error) {
	if len(c.existingDirs()) == 0 {
		return nil, errNoCgroup
	}
	return c.manager.GetStats()
}

// OOMKills counts the processes killed for memory.
func (c *Container) OOMKills() uint64 {
	count, _ := c.manager.OOMKillCount()
	return count
}

// Frozen reports whether the cgroup is paused.
func (c *Container) Frozen() bool {
	state, _ := c.manager.GetFreezerState()
	return state == cgroups.Frozen
}

// Freeze pauses or resumes every process.
func (c *Container) Freeze(frozen bool) error {
	if frozen {
		if len(c.existingDirs()) == 0 {
			return errNoCgroup
		}
		return c.manager.Freeze(cgroups.Frozen)
	}
	// The container may exit at once, and systemd may remove the cgroup before the library reads the state back.
	if err := c.manager.Freeze(cgroups.Thawed); err != nil && c.Frozen() {
		return err
	}
	return nil
}

// SignalAll signals every process. They are frozen meanwhile, so that none can fork, or exit and have its pid reused.
func (c *Container) SignalAll(signal unix.Signal) error {
	if signal == unix.SIGKILL && IsUnified() && write(c.Dirs[""], "cgroup.kill", 1) == nil {
		return nil
	}
	if !c.Frozen() || signal == unix.SIGKILL { // in v1 a frozen process cannot die
		_ = c.Freeze(true) // without a freezer, signal them anyway
		defer func() { _ = c.Freeze(false) }()
	}
	pids, err := c.Pids()
	for _, pid := range pids {
		if pid > 0 { // one in another pid namespace reads as 0
			_ = unix.Kill(pid, signal)
		}
	}
	if errors.Is(err, errNoCgroup) {
		return nil
	}
	return err
}

// Remove removes the cgroup and those beneath it.
func (c *Container) Remove() error {
	if err := c.manager.Destroy(); err != nil && len(c.existingDirs()) > 0 {
		return fmt.Errorf("unable to remove container's cgroup: %w", err)
	}
	return nil
}
