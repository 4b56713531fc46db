package oci

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/cgroups"
	"github.com/lockrun/lockrun/internal/engine"
	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/landlock"
	"github.com/lockrun/lockrun/internal/rootfs"
	"github.com/lockrun/lockrun/internal/seccomp"
	"github.com/lockrun/lockrun/internal/sys/datadir"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// CreateOptions are the flags of `create` and `run`.
type CreateOptions struct {
	ID, Bundle            string
	NoPivot, NoNewKeyring bool
	Attachment
}

// creation is a container that is being created.
type creation struct {
	*Container
	options    CreateOptions
	config     *config
	configText []byte
	rulesets   []*landlock.Ruleset
	cacheDir   string
	filter     func() (*seccomp.Filter, error)
	attached   *attached

	first   *engine.Process
	program engine.Program
}

// Create sets a container up and leaves its process waiting for [Container.Start].
func (r Runtime) Create(options CreateOptions) error {
	options.Detach = true
	c, err := r.create(options)
	if err != nil {
		return err
	}
	if err := c.park(); err != nil {
		c.attached.removePidFile()
		return c.abandon(err)
	}
	return nil
}

// create returns with the container's process confined, and its directory locked.
func (r Runtime) create(options CreateOptions) (*creation, error) {
	c := &creation{options: options, cacheDir: datadir.Cache()}
	if err := c.readBundle(r); err != nil {
		return nil, err
	}
	dir, err := createStateDir(r.rootOf(options.ID), options.ID)
	if err != nil {
		return nil, err
	}
	c.Container = &Container{dir: dir, events: r.Events}
	if err := c.fillRecord(r); err != nil {
		return nil, errors.Join(err, dir.remove())
	}
	if err := c.setUp(); err != nil {
		return nil, c.abandon(err)
	}
	return c, nil
}

// readBundle reads and checks the config. It creates nothing.
func (c *creation) readBundle(r Runtime) (err error) {
	if c.options.Bundle, err = filepath.Abs(c.options.Bundle); err != nil {
		return err
	}
	path := filepath.Join(c.options.Bundle, ConfigName)
	if c.configText, err = textfile.Read(path, maxConfigSize); err != nil {
		return err
	}
	if c.config, err = parseConfig(c.configText, c.options.Bundle, r.Events); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	if err := chooseGroups(&c.config.Process.User, c.config.Annotations); err != nil {
		return err
	}
	c.filter = loadFilter(c.config.Linux.Seccomp, c.cacheDir)
	if c.config.Root.Path, err = filepath.EvalSymlinks(c.config.Root.Path); err != nil {
		return fmt.Errorf("invalid rootfs: %w", textfile.Plain(err))
	}
	if err := cmp.Or(c.checkRoot(), checkErrnos(c.config.Linux.Seccomp)); err != nil {
		return err
	}
	if c.config.Linux.MountLabel != "" && !engine.SELinuxEnabled() {
		r.Events.Emit(event.MountLabelIgnored{})
		c.config.Linux.MountLabel = ""
	}
	if c.rulesets, err = containerRulesets(r.Profile, c.config, r.Events); err != nil {
		return err
	}
	c.attached, err = c.options.attach(c.config.Spec.Process, true)
	return err
}

// checkRoot refuses the ways to enter a root that need a mount namespace, if there is none.
func (c *creation) checkRoot() error {
	switch {
	case engine.HasOwnNamespace(&c.config.Spec, specs.MountNamespace):
	case c.config.Root.Path == "/": // the container's mounts would cover the host's
		return errors.New("invalid rootfs: / is not allowed without a private MNT namespace")
	case c.options.NoPivot:
		return errors.New("unable to use no-pivot without a private MNT namespace")
	}
	return nil
}

// fillRecord collects what `delete` will need.
func (c *creation) fillRecord(r Runtime) (err error) {
	spec := &c.config.Spec
	if c.cgroup, err = cgroups.Locate(c.options.ID, spec, r.Driver, c.events); err != nil {
		return err
	}
	c.record = record{
		Version: stateVersion, OCIVersion: cmp.Or(spec.Version, specs.Version), ID: c.options.ID, Bundle: c.options.Bundle,
		Rootfs: spec.Root.Path, Created: time.Now().UTC(), Annotations: spec.Annotations, Cgroup: c.cgroup.Location,
		SharesPids:   !slices.Contains(spec.Linux.Namespaces, specs.LinuxNamespace{Type: specs.PIDNamespace}),
		NoNewKeyring: c.options.NoNewKeyring, Poststop: spec.Hooks.Poststop, CacheDir: c.cacheDir,
	}
	if !engine.HasOwnNamespace(spec, specs.MountNamespace) {
		c.record.HostMount = mountID(spec.Root.Path)
	}
	return nil
}

// makeCgroup stores the config and the record first, before it creates anything that could outlive lockrun.
func (c *creation) makeCgroup() (map[string]string, error) {
	if err := c.dir.write(configFile, c.configText); err != nil {
		return nil, err
	}
	if err := c.dir.save(recordFile, c.record); err != nil || c.cgroup.Systemd {
		return nil, err
	}
	dirs, err := c.cgroup.Create(-1)
	if err == nil && c.record.SharesPids && len(dirs) == 0 {
		c.events.Emit(event.ProcessesUntracked{})
	}
	return dirs, err
}

func (c *creation) setUp() (err error) {
	spec := &c.config.Spec
	if err := c.offerNotifySocket(spec); err != nil {
		return err
	}
	container := engine.Container{
		Spec: spec, Files: c.attached.files, Events: c.events,
		Rootfs: rootfs.Options{NoPivot: c.options.NoPivot, ExactBindFlags: true},
	}
	container.Cgroup.Make = c.makeCgroup
	if c.cgroup.Systemd { // systemd creates a cgroup only for an existing process
		container.Cgroup.Attach = c.cgroup.Create
	}
	if c.first, err = engine.Create(container); err != nil {
		return err
	}
	c.process = identify(c.first.Pid)
	if err := c.dir.save(processFile, c.process); err != nil {
		return err
	}
	if _, err := c.filter(); err != nil { // compile it while the process is busy with its mounts
		return err
	}
	if err := c.first.MoveNetDevices(spec.Linux.NetDevices); err != nil {
		return err
	}
	if err := c.runCreateHooks(); err != nil {
		return err
	}
	c.attached.openTerminal(c.first, spec.Process, true)
	c.first.ChownOutputFiles(spec.Process.User.UID)
	c.first.EnterRoot()
	if !c.record.NoNewKeyring {
		c.first.JoinKeyring(keyringName(c.record.ID))
	}
	c.first.Tune(spec.Process, spec.Linux, nil)
	if c.program, err = c.first.Confine(spec.Process, c.rulesets); err != nil {
		return fmt.Errorf("unable to start container process: %w", err)
	}
	if len(c.rulesets) > 0 {
		reportMissingPaths(c.rulesets, c.events)
		if err := c.dir.save(rulesetsFile, c.rulesets); err != nil {
			return err
		}
	}
	return c.attached.reportPid(c.first.Pid)
}

func keyringName(id string) string { return "_ses." + id }

// runCreateHooks reports the status "created", which the specification gives once the environment exists.
func (c *creation) runCreateHooks() error {
	hooks := c.config.Hooks
	if len(prestartHooks(hooks))+len(hooks.CreateRuntime)+len(hooks.CreateContainer) == 0 {
		return nil
	}
	onHost := func() error {
		if err := c.runHostHooks("prestart", prestartHooks(hooks), specs.StateCreated, c.first.Pid); err != nil {
			return err
		}
		return c.runHostHooks("createRuntime", hooks.CreateRuntime, specs.StateCreated, c.first.Pid)
	}
	var err error
	if os.Geteuid() != 0 && !c.record.SharesPids { // these hooks set up the network, through /proc/PID/ns
		err = c.first.WhileDumpable(onHost)
	} else if err = c.first.Sync(); err == nil {
		err = onHost()
	}
	if err != nil {
		return err
	}
	return c.runContainerHooks("createContainer", hooks.CreateContainer, specs.StateCreated, c.first, os.Environ(), nil, nil)
}

// park leaves the process listening for `start`.
func (c *creation) park() error {
	listener, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(listener)
	if err = unix.Bind(listener, &unix.SockaddrUnix{Name: c.dir.socketPath(startSocket)}); err == nil {
		err = unix.Listen(listener, 1)
	}
	if err != nil {
		return fmt.Errorf("listen on %s/%s: %w", c.dir.path, startSocket, err)
	}
	if err := c.dir.save(createdFile, c.program); err != nil {
		return err
	}
	return c.first.Park(listener)
}

// abandon undoes a creation that failed, and returns its error.
func (c *creation) abandon(cause error) error {
	if errors.Is(cause, engine.ErrKilled) && c.cgroup.OOMKills() > 0 {
		cause = errors.New("container init was OOM-killed (memory limit too low?)")
	}
	if c.first != nil {
		_ = c.cgroup.Freeze(false) // in v1 a frozen process cannot die
		c.first.Abort()
	}
	c.attached.close()
	if err := c.destroy(); err != nil {
		c.events.Emit(event.Failure{Err: err})
	}
	return cause
}
