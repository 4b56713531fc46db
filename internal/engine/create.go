package engine

import (
	"cmp"
	"os"

	"github.com/moby/sys/userns"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/rootfs"
)

// Container describes a new container: an OCI spec, and the settings that a spec has no field for.
type Container struct {
	// Spec has absolute paths for its root and the sources of its bind mounts.
	Spec *specs.Spec
	// Files become the program's descriptors 0, 1, 2 and so on.
	Files  []int
	Rootfs rootfs.Options
	Cgroup Cgroup
	// Events receives warnings about the parts of Spec that are ignored.
	Events event.Sink
}

// Create starts a container's first process in its namespaces and cgroups, and plans its mounts.
// The process still sees the host's files until [Process.EnterRoot].
func Create(c Container) (*Process, error) {
	ns, err := validate(c.Spec, c.Events)
	if err != nil {
		return nil, err
	}
	process, err := launch(&c, ns)
	if err != nil {
		return nil, err
	}
	return process.build(c, ns)
}

// CreateEarly is like [Create], for a caller that has not finished describing the container. Creating namespaces
// is slow, so it starts at once from c, which needs only the namespaces, id mappings, files and v2 cgroup.
// complete then returns the whole description.
func CreateEarly(c Container, complete func() (Container, error)) (*Process, error) {
	ns, err := parseNamespaces(c.Spec.Linux.Namespaces)
	if err != nil {
		return nil, err
	}
	process, launchErr := launch(&c, ns)
	if c, err = complete(); err == nil {
		_, err = validate(c.Spec, c.Events)
	}
	if launchErr != nil {
		return nil, cmp.Or(err, launchErr)
	}
	if err != nil {
		process.Abort()
		return nil, err
	}
	return process.build(c, ns)
}

func launch(c *Container, ns namespaces) (*Process, error) {
	launcher, err := spawnLauncher(c.Files, c.Spec.Process)
	if err != nil {
		return nil, err
	}
	// An ordinary user can write a new namespace's id maps only while its process is dumpable.
	if !ns.creates(unix.CLONE_NEWUSER) && !ns.creates(unix.CLONE_NEWTIME) {
		makeNonDumpable(launcher.plan)
	}
	// A time namespace comes later too, because its offsets must be set before it is entered.
	flags := ns.created &^ (lateNamespaces(c.Spec, ns) | unix.CLONE_NEWTIME)
	err = joinNamespaces(launcher.plan, ns.paths)
	if err == nil && c.Cgroup.Make != nil {
		// The network namespace is by far the slowest. It is created while Go makes the cgroups,
		// unless a new user namespace must own it.
		if flags&(unix.CLONE_NEWNET|unix.CLONE_NEWUSER) == unix.CLONE_NEWNET {
			flags &^= unix.CLONE_NEWNET
			launcher.plan.Doing("create the namespaces")
			launcher.plan.Call(unix.SYS_UNSHARE, unix.CLONE_NEWNET)
		}
		if err = launcher.plan.Send(); err == nil {
			c.Cgroup.Dirs, err = c.Cgroup.Make()
		}
	}
	var process *Process
	if err == nil {
		process, err = launcher.fork(flags, c.Cgroup.Dirs[""])
	}
	if err != nil {
		launcher.dismiss()
		return nil, err
	}
	process.launcher = launcher
	return process, nil
}

// lateNamespaces returns those that the process creates once it has its cgroup and its ids. A cgroup namespace is
// rooted at its creator's cgroup. /dev/mqueue belongs to the IPC namespace's creator, and only its owner can label it.
func lateNamespaces(spec *specs.Spec, ns namespaces) int {
	if spec.Linux.MountLabel != "" {
		return ns.created & (unix.CLONE_NEWCGROUP | unix.CLONE_NEWIPC)
	}
	return ns.created & unix.CLONE_NEWCGROUP
}

// build sets up the container, and kills the process if that fails.
func (p *Process) build(c Container, ns namespaces) (*Process, error) {
	if err := p.setUp(c, ns); err != nil {
		p.Abort()
		return nil, err
	}
	p.dismissLauncher()
	return p, nil
}

func (p *Process) setUp(c Container, ns namespaces) (err error) {
	spec, plan := c.Spec, p.plan
	p.events = c.Events
	if c.Rootfs.Cgroups, err = p.joinCgroups(c.Cgroup); err != nil {
		return err
	}
	if ns.creates(unix.CLONE_NEWUSER) {
		if err := WriteMappings(p.Pid, spec.Linux.UIDMappings, spec.Linux.GIDMappings); err != nil {
			return err
		}
	}
	if ns.creates(unix.CLONE_NEWTIME) {
		if err := p.enterNewTimeNamespace(spec.Linux.TimeOffsets); err != nil {
			return err
		}
	}
	host := newHost(p, ns, c.Rootfs.SourcesHaveNoLinks)
	defer host.close()
	if ns.has(unix.CLONE_NEWUSER) {
		p.inUserNamespace = true
		p.takeMappedIDs(spec)
	}
	makeNonDumpable(plan)
	startSession(plan)
	if late := lateNamespaces(spec, ns); late != 0 {
		plan.Doing("create the cgroup or IPC namespace")
		plan.Call(unix.SYS_UNSHARE, late)
	}
	if ns.creates(unix.CLONE_NEWNET) {
		bringUpLoopback(plan)
	}
	p.setNames(spec)
	if err := plan.Send(); err != nil { // the executor runs these while the mounts are planned
		return err
	}

	p.builder = &rootfs.Builder{
		Spec: spec, Options: c.Rootfs, Host: host,
		InUserNamespace:   ns.has(unix.CLONE_NEWUSER) || userns.RunningInUserNS(),
		OwnMountNamespace: ns.has(unix.CLONE_NEWNS),
	}
	if err := p.builder.Mount(plan); err != nil {
		return err
	}
	p.root = p.builder.Root()
	return plan.Send()
}

// takeMappedIDs gives the process ids that are mapped in its user namespace, without which it cannot create
// files. It keeps its capabilities, because its old id is not that namespace's root.
func (p *Process) takeMappedIDs(spec *specs.Spec) {
	linux := spec.Linux
	if os.Geteuid() != 0 && mapsHostID(linux.UIDMappings, os.Geteuid()) && mapsHostID(linux.GIDMappings, os.Getegid()) {
		return // an ordinary user's own ids can reach the user's files
	}
	var uid, gid uint32
	if spec.Process != nil && len(linux.UIDMappings) > 0 {
		if !isMapped(linux.UIDMappings, 0) {
			uid = spec.Process.User.UID
		}
		if !isMapped(linux.GIDMappings, 0) {
			gid = spec.Process.User.GID
		}
	}
	p.plan.Doing("take an id in the user namespace")
	p.plan.Call(unix.SYS_SETRESGID, gid, gid, gid)
	p.plan.Call(unix.SYS_SETRESUID, uid, uid, uid)
}

func (p *Process) setNames(spec *specs.Spec) {
	if spec.Hostname != "" {
		p.plan.Doing("set the hostname")
		p.plan.Call(unix.SYS_SETHOSTNAME, spec.Hostname, len(spec.Hostname))
	}
	if spec.Domainname != "" {
		p.plan.Doing("set the domainname")
		p.plan.Call(unix.SYS_SETDOMAINNAME, spec.Domainname, len(spec.Domainname))
	}
}

// EnterRoot plans the rest of the container's set-up, and the move into its root.
func (p *Process) EnterRoot() {
	spec := p.builder.Spec
	writeKernelSettings(p.plan, spec.Linux.Sysctl, spec.Process)
	p.builder.Enter()
	p.builder = nil
}
