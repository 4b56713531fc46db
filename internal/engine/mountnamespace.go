package engine

import (
	"fmt"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/nsexec"
	"github.com/lockrun/lockrun/internal/rootfs"
)

// MountNamespace is a descriptor of a running sandbox's mount namespace. No process in the sandbox may
// mount, so each change is made by a new executor, which stays outside the sandbox's pid namespace.
type MountNamespace int

// FetchMountNamespace adds steps that pass the executor's mount namespace to receive, which then owns it.
func FetchMountNamespace(plan *nsexec.Plan, receive func(MountNamespace)) {
	plan.Doing("open the mount namespace")
	plan.TakeFile(plan.Open("/proc/self/ns/mnt", unix.O_RDONLY), func(fd int) error {
		receive(MountNamespace(fd))
		return nil
	})
}

// Change runs the steps from add inside the namespace.
func (n MountNamespace) Change(add func(*nsexec.Plan)) error {
	return n.asOwner(func(mounter *Process) error {
		n.enter(mounter.plan)
		add(mounter.plan)
		return nil
	})
}

// Rebind makes a bind mount again. If old is not 0, the mount with that id is unmounted first.
func (n MountNamespace) Rebind(mount specs.Mount, old int) error {
	return n.asOwner(func(mounter *Process) error {
		host := &host{process: mounter, namespaceRoot: -1, resolve: unix.RESOLVE_NO_SYMLINKS, userNamespaces: map[string]int{}}
		defer host.close()
		mounter.plan.Doing("mount", mount.Source, "on", mount.Destination)
		mounter.plan.Call(unix.SYS_UNSHARE, unix.CLONE_NEWNS) // it may clone mounts only in a namespace that it owns
		mounter.plan.Call(unix.SYS_MOUNT, 0, "/", 0, unix.MS_PRIVATE|unix.MS_REC, 0)
		return rootfs.Rebind(mounter.plan, host, mount, old, func() { n.enter(mounter.plan) })
	})
}

// asOwner runs the steps from add in the user namespace that owns the mount namespace.
func (n MountNamespace) asOwner(add func(mounter *Process) error) error {
	owner, err := unix.IoctlRetInt(int(n), unix.NS_GET_USERNS)
	if err != nil {
		return fmt.Errorf("find the sandbox's user namespace: %w", err)
	}
	defer unix.Close(owner)
	mounter, err := spawnLauncher(nil, nil)
	if err != nil {
		return err
	}
	defer mounter.Abort()
	makeNonDumpable(mounter.plan)
	mounter.plan.Doing("join the sandbox's namespaces")
	mounter.plan.Call(unix.SYS_SETNS, mounter.plan.Lend(owner), unix.CLONE_NEWUSER)
	if err := add(mounter); err != nil {
		return err
	}
	return mounter.Sync()
}

func (n MountNamespace) enter(plan *nsexec.Plan) {
	plan.Call(unix.SYS_SETNS, plan.Lend(int(n)), unix.CLONE_NEWNS)
}
