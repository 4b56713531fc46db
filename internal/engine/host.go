package engine

import (
	"errors"
	"fmt"
	"os"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sys/proctree"
)

// IdmapError means that a mount's source cannot be id-mapped, usually because of its filesystem.
type IdmapError struct {
	Source string
	Err    error
}

func (e *IdmapError) Error() string {
	return fmt.Sprintf("failed to set MOUNT_ATTR_IDMAP on %s: %v (does its filesystem support id-mapped mounts?)", e.Source, e.Err)
}
func (e *IdmapError) Unwrap() error { return e.Err }

// host implements [rootfs.Host]: the parts of mounting that need lockrun's own privileges.
type host struct {
	process *Process
	// launcher, if set, is an executor that is still in lockrun's namespaces.
	launcher *Process
	// namespaceRoot is the root of the container's mount namespace. It is -1 if the container's process can
	// open everything that lockrun can.
	namespaceRoot int
	// resolve restricts how sources are resolved.
	resolve uint64
	// userNamespaces are descriptors for id-mapped mounts, keyed by the text of their mappings.
	userNamespaces map[string]int
}

func newHost(process *Process, ns namespaces, noLinks bool) *host {
	h := &host{process: process, namespaceRoot: -1, userNamespaces: map[string]int{}}
	if noLinks {
		h.resolve = unix.RESOLVE_NO_SYMLINKS
	}
	if ns.joined == 0 {
		h.launcher = process.launcher
	}
	if ns.has(unix.CLONE_NEWUSER) && os.Geteuid() == 0 {
		if fd, err := unix.Open(proctree.Path(process.Pid, "root"), unix.O_PATH|unix.O_CLOEXEC, 0); err == nil {
			h.namespaceRoot = fd
		}
	}
	return h
}

func (h *host) close() {
	if h.namespaceRoot >= 0 {
		unix.Close(h.namespaceRoot)
	}
	for _, fd := range h.userNamespaces {
		unix.Close(fd)
	}
}

func (h *host) OpenSource(path string) int {
	if h.namespaceRoot < 0 {
		return -1
	}
	fd, err := unix.Openat2(h.namespaceRoot, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | h.resolve})
	if err != nil {
		return -1
	}
	return fd
}

func (h *host) IdmappedTree(mount specs.Mount, recursive, mapSubmounts bool) (int, error) {
	flags := uint(unix.OPEN_TREE_CLONE | unix.OPEN_TREE_CLOEXEC)
	if recursive {
		flags |= unix.AT_RECURSIVE
	}
	source, err := unix.Openat2(unix.AT_FDCWD, mount.Source, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: h.resolve})
	if err != nil {
		return -1, fmt.Errorf("source %s: %w", mount.Source, err)
	}
	defer unix.Close(source)
	tree, err := unix.OpenTree(source, "", flags|unix.AT_EMPTY_PATH)
	if errors.Is(err, unix.EPERM) {
		return -1, &IdmapError{mount.Source, err}
	} else if err != nil {
		return -1, fmt.Errorf("source %s: %w", mount.Source, err)
	}
	if err := h.Idmap(tree, mount, mapSubmounts); err != nil {
		unix.Close(tree)
		return -1, err
	}
	return tree, nil
}

func (h *host) Idmap(tree int, mount specs.Mount, mapSubmounts bool) error {
	userNamespace, err := h.userNamespace(mount.UIDMappings, mount.GIDMappings)
	if err != nil {
		return fmt.Errorf("make the user namespace for its id mapping: %w", err)
	}
	flags := uint(unix.AT_EMPTY_PATH)
	if mapSubmounts {
		flags |= unix.AT_RECURSIVE
	}
	err = unix.MountSetattr(tree, "", flags, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_IDMAP, Userns_fd: uint64(userNamespace)})
	if err == nil {
		// A copy made in the host's namespace would propagate the container's mounts back to the host.
		err = unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &unix.MountAttr{Propagation: unix.MS_SLAVE})
	}
	if err != nil {
		return &IdmapError{mount.Source, err}
	}
	return nil
}

// userNamespace returns a user namespace with these mappings, or the container's if there are none.
func (h *host) userNamespace(uids, gids []specs.LinuxIDMapping) (int, error) {
	key := formatMappings(uids) + ":" + formatMappings(gids)
	if fd, ok := h.userNamespaces[key]; ok {
		return fd, nil
	}
	pid := h.process.Pid
	if len(uids)+len(gids) > 0 {
		holder, err := h.forkHolder()
		if err != nil {
			return -1, err
		}
		defer h.process.dismissHelper(holder)
		if err := WriteMappings(holder.Pid, uids, gids); err != nil {
			return -1, err
		}
		pid = holder.Pid
	}
	fd, err := unix.Open(proctree.Path(pid, "ns/user"), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		h.userNamespaces[key] = fd
	}
	return fd, err
}

// forkHolder starts an idle process in a new user namespace.
func (h *host) forkHolder() (holder *Process, err error) {
	launcher := h.launcher
	if launcher == nil {
		if launcher, err = spawnLauncher(nil, nil); err != nil {
			return nil, err
		}
		defer launcher.dismiss()
	}
	return launcher.fork(unix.CLONE_NEWUSER, "")
}
