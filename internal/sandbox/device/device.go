// Package device works out what --device and --gpu come to on this host: the nodes, and the driver's files and
// variables. It opens no device and runs no program. Start reading at [Find]. Package view puts the result in a sandbox.
package device

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/policy"
)

// Set is all that a policy's devices need.
type Set struct {
	Nodes []policy.Share
	// Files are the driver's files and directories, apart from its libraries and programs.
	Files     []policy.Share
	Libraries []Library
	Programs  []policy.Share
	// SystemFiles are of use only to the host's own programs, and may be missing.
	SystemFiles []string
	Links       []hostpath.Link
	Env         []string
	// NeedsSysfs is set for a driver, which finds its hardware in /sys.
	NeedsSysfs bool
	// NeedsGroups is set if the caller may open a node only as a member of its group.
	NeedsGroups bool
	Warnings    []event.Event

	// applied are the specs whose common edits are in the set.
	applied []*spec
}

type finder struct {
	Set
	skipMissing bool
	// specs are read on first use.
	specs *registry
	// links caches [finder.linksIn].
	links map[string]map[string][]string
}

// Find returns what a policy's devices need. With skipMissing, one that cannot be given is a warning and not an error.
func Find(p policy.Policy, skipMissing bool) (Set, error) {
	f := finder{skipMissing: skipMissing, links: map[string]map[string][]string{}}
	for _, device := range p.Devices {
		add := func() error { return f.addPath(device.Share) }
		if device.CDIName != "" {
			add = func() error { return f.addCDIName(device.CDIName) }
		}
		if err := f.addOption(p.Cite("device")+" "+device.String(), add); err != nil {
			return Set{}, err
		}
	}
	if p.GPU != "" {
		if err := f.addOption(p.Cite("gpu")+" "+p.GPU, func() error { return f.addGPUs(p.GPU) }); err != nil {
			return Set{}, err
		}
	}
	if f.specs != nil {
		for _, err := range f.specs.unread {
			f.Warnings = append(f.Warnings, event.CDISpecSkipped{Err: err})
		}
	}
	return f.Set, nil
}

// addOption adds all that one option gives, or nothing.
func (f *finder) addOption(option string, add func() error) error {
	before := f.Set
	err := add()
	if err == nil {
		return nil
	}
	if err = fmt.Errorf("%s: %w", option, err); !f.skipMissing {
		return err
	}
	f.Set = before
	f.Warnings = append(f.Warnings, event.DeviceLeftOut{Err: err})
	return nil
}

// addPath adds a node, or those beneath a directory.
func (f *finder) addPath(share policy.Share) error {
	var resolver hostpath.Resolver
	real, _, err := resolver.Resolve(share.Source)
	if err != nil {
		return err
	}
	if info, err := os.Stat(real); err != nil || !info.IsDir() {
		return f.addNode(share)
	}
	if hostpath.Within("/dev", real) || real == "/dev/pts" {
		return errors.New("it holds too much; name each device")
	}
	before := len(f.Nodes)
	err = filepath.WalkDir(real, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if info, err := entry.Info(); err != nil || info.Mode()&fs.ModeDevice == 0 { // the entry's own type misses a node that is mounted there
			return err
		}
		node := policy.Share{Source: hostpath.Rebase(path, real, share.Source)}
		if share.Dest != "" {
			node.Dest = hostpath.Rebase(path, real, share.Dest)
		}
		return f.addNamedNode(node)
	})
	if err == nil && len(f.Nodes) == before {
		return errors.New("it is not a device, and holds none; share a directory with -r or -w")
	}
	return err
}

// addNamedNode is addNode for one that the option does not name, so that the error must.
func (f *finder) addNamedNode(node policy.Share) error {
	if err := f.addNode(node); err != nil {
		return fmt.Errorf("%s: %w", node.Source, err)
	}
	return nil
}

// addNode refuses a node that the command could not open, since a sandbox has no right that its caller lacks.
func (f *finder) addNode(node policy.Share) error {
	var stat unix.Stat_t
	var filesystem unix.Statfs_t
	if err := unix.Stat(node.Source, &stat); err != nil {
		return err
	}
	switch kind := stat.Mode & unix.S_IFMT; {
	case kind != unix.S_IFCHR && kind != unix.S_IFBLK:
		return errors.New("it is not a device; share it with -r or -w")
	case unix.Statfs(node.Source, &filesystem) == nil && filesystem.Flags&unix.ST_NODEV != 0:
		return errors.New("its filesystem is mounted with nodev, so it cannot be opened")
	case unix.Access(node.Source, unix.R_OK) != nil && unix.Access(node.Source, unix.W_OK) != nil:
		return closedError(stat)
	}
	const byOthers = unix.S_IROTH | unix.S_IWOTH
	if groups, _ := unix.Getgroups(); stat.Mode&byOthers != byOthers && int(stat.Uid) != os.Geteuid() && slices.Contains(groups, int(stat.Gid)) {
		f.NeedsGroups = true
	}
	f.Nodes = append(f.Nodes, node)
	return nil
}

func closedError(stat unix.Stat_t) error {
	advice := ""
	if group, err := user.LookupGroupId(strconv.Itoa(int(stat.Gid))); err == nil && stat.Gid != 0 && stat.Mode&unix.S_IRGRP != 0 {
		advice = "; it is open to the group " + group.Name
	}
	return fmt.Errorf("%w, outside the sandbox too%s", syscall.EACCES, advice)
}

func exists(path string) bool { return unix.Access(path, unix.F_OK) == nil }
