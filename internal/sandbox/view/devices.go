package view

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/rootfs"
	"github.com/lockrun/lockrun/internal/sandbox/device"
)

// The directories among the settings that have a link to each of a driver's libraries and programs.
const (
	driverLibDir = "driver/lib"
	driverBinDir = "driver/bin"
)

// hardwareDirs are the parts of /sys in which a driver looks for its devices.
var hardwareDirs = []string{"/sys/bus", "/sys/class", "/sys/dev", "/sys/devices", "/sys/module"}

// Driver is what a sandbox's devices need besides mounts.
type Driver struct {
	// Env has the variables of a CDI spec.
	Env []string
	// NeedsGroups is set if only a supplementary group of the caller's opens one of the devices.
	NeedsGroups bool
	IsNVIDIA    bool
	// links have paths that are relative to the settings directory.
	links []rootfs.Link
}

// Links returns those to make in the settings directory.
func (d Driver) Links(settingsDir string) (links []rootfs.Link) {
	for _, link := range d.links {
		links = append(links, rootfs.Link{Path: settingsDir + "/" + link.Path, Target: link.Target})
	}
	return links
}

// ExtendSearchPaths puts the directories of those links last on an environment's PATH and LD_LIBRARY_PATH, whoever set those.
func (d Driver) ExtendSearchPaths(env []string, settingsDir string) []string {
	for _, search := range []struct{ prefix, dir string }{{"PATH=", driverBinDir}, {"LD_LIBRARY_PATH=", driverLibDir}} {
		if !slices.ContainsFunc(d.links, func(link rootfs.Link) bool { return filepath.Dir(link.Path) == search.dir }) {
			continue
		}
		earlier := search.prefix
		for _, variable := range env {
			if variable == search.prefix {
				earlier = variable
			} else if strings.HasPrefix(variable, search.prefix) {
				earlier = variable + ":"
			}
		}
		env = append(env, earlier+settingsDir+"/"+search.dir)
	}
	return env
}

func (b *builder) addDevices() error {
	if !b.policy.HasDevices() {
		return nil
	}
	for _, d := range b.policy.Devices {
		// No command can change /dev, where a link such as those in by-id may rightly lead to another node by now.
		if d.CDIName != "" || hostpath.Within(d.Source, "/dev") && !hostpath.Within(d.Source, "/dev/shm") {
			continue
		}
		if real, _, err := b.Resolve(d.Source); err == nil {
			if err := Pin(b.caller.Pinned, d.Source, real); err != nil {
				return fmt.Errorf("--device %s: %w", d, err)
			}
		}
	}
	set, err := device.Find(b.policy, b.caller.IsRestored) // a box must start for its files to be read
	if err != nil {
		return err
	}
	for _, node := range set.Nodes {
		if err := b.addNode(node); err != nil {
			return fmt.Errorf("--device %s: %w", node, err)
		}
	}
	b.Driver = Driver{Env: set.Env, NeedsGroups: set.NeedsGroups, IsNVIDIA: set.IsNVIDIA()}
	b.addDriverFiles(set)
	for _, warning := range set.Warnings {
		b.warn(warning)
	}
	return nil
}

func (b *builder) addNode(node policy.Share) error {
	m, err := b.add(Write, node.Source, node.Dest)
	if err != nil {
		return err
	}
	// With namespaces, the sandbox has a /dev/pts of its own, in which nothing can be made.
	if b.policy.Isolation != policy.IsolationLandlock && (m.Dest == "/" || hostpath.WithinAny(m.Dest, "/proc", "/dev/pts", "/dev/ptmx")) {
		return fmt.Errorf("the sandbox has its own %s; give the device another place, as in PATH:/dev/NAME", m.Dest)
	}
	for i, other := range b.Mounts {
		switch {
		case other.Dest != m.Dest || other.Kind < Write:
		case other.Source != m.Source:
			return fmt.Errorf("%s is shared at %s already", other.Source, m.Dest)
		case other.Kind == Read:
			return errors.New("--read shares it too; give one of the two")
		default:
			b.Mounts[i].ByDevice = true
		}
	}
	return nil
}

func (b *builder) addDriverFiles(set device.Set) {
	if set.NeedsSysfs {
		for _, dir := range hardwareDirs {
			b.addIfPresent(dir)
		}
	}
	if b.caller.Root == nil {
		for _, path := range set.SystemFiles {
			b.addIfPresent(path)
		}
	}
	for _, file := range set.Files {
		b.addDriverFile(file.Source, file.Dest)
	}
	for _, program := range set.Programs {
		dest := cmp.Or(program.Dest, "/usr/bin/"+filepath.Base(program.Source))
		b.linkDriverFile(driverBinDir, filepath.Base(dest), b.addDriverFile(program.Source, dest))
	}
	// Each name is a mount and not a link, which would stay in a box's files and go stale with the next driver.
	// In the root's own directory for libraries, the linker finds them with no variable and no new cache.
	dir := b.libraryDir()
	for _, library := range set.Libraries {
		for _, name := range library.Names {
			if library.Dest != "" {
				b.addDriverFile(library.Source, filepath.Join(filepath.Dir(library.Dest), name))
			}
			b.linkDriverFile(driverLibDir, name, b.addDriverFile(library.Source, filepath.Join(dir, name)))
		}
	}
	for _, link := range set.Links {
		b.linkAlias(link)
		if link.Path = b.placeForDriver(link.Path); link.Path != "" {
			b.addLinks([]rootfs.Link{link})
		}
	}
}

// addDriverFile shares a file read-only at dest, if that can be made. It returns a path at which the sandbox has it.
// On the host's system that is the host's own, which also serves a sandbox without mounts.
func (b *builder) addDriverFile(source, dest string) string {
	if dest = b.placeForDriver(dest); dest != "" {
		_, _ = b.add(System, source, dest) // package device has seen it
	}
	if b.caller.Root != nil {
		return dest
	}
	m, _ := b.add(System, source, "")
	return m.Dest
}

// placeForDriver returns a path without the root's links above it, or "" if it is in the host's system, which is read-only.
func (b *builder) placeForDriver(path string) string {
	if b.caller.Root == nil {
		if hostpath.WithinAny(path, systemDirs...) {
			return ""
		}
		return path
	}
	for dir := filepath.Dir(path); dir != "/" && !hostpath.Within(dir, "/dev"); dir = filepath.Dir(dir) {
		if real := b.caller.Root.Resolve(dir); real != "" {
			return hostpath.Rebase(path, dir, real)
		}
	}
	return path
}

// libraryDir returns the directory of the root's glibc, or else one that musl searches.
func (b *builder) libraryDir() string {
	for _, dir := range device.SystemLibraryDirs() {
		if b.caller.Root != nil && b.caller.Root.Resolve(dir+"/libc.so.6") != "" {
			return dir
		}
	}
	return "/usr/lib"
}

func (b *builder) linkDriverFile(dir, name, target string) {
	path := dir + "/" + name
	if !slices.ContainsFunc(b.Driver.links, func(link rootfs.Link) bool { return link.Path == path }) {
		b.Driver.links = append(b.Driver.links, rootfs.Link{Path: path, Target: target})
	}
}

// linkAlias gives the linker a further name for a library, if a CDI spec's link is one.
func (b *builder) linkAlias(link rootfs.Link) {
	for _, known := range b.Driver.links {
		if known.Path == driverLibDir+"/"+filepath.Base(link.Target) {
			b.linkDriverFile(driverLibDir, filepath.Base(link.Path), known.Target)
		}
	}
}
