package device

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// needlessHooks are NVIDIA's that need nothing more done. Libraries are always made findable, no command can make a
// node or lacks the right to one, and the rest only adjust what a program finds by default.
var needlessHooks = []string{"update-ldcache", "chmod", "disable-device-node-modification", "enable-cuda-compat", "update-application-profile"}

func (f *finder) addCDIName(qualified string) error {
	kind, name, _ := strings.Cut(qualified, "=")
	specs := f.registry()
	switch names := specs.namesOf(kind); {
	case slices.Contains(names, name):
		return f.addCDIDevice(kind, name)
	case len(specs.unread) > 0:
		return fmt.Errorf("the CDI spec %w", specs.unread[0])
	case len(names) > 0:
		return fmt.Errorf("the CDI specs have no such device, only %s", strings.Join(names, ", "))
	}
	return fmt.Errorf("no CDI spec in %s is of the kind %s", strings.Join(specDirs, " or "), kind)
}

func (f *finder) addCDIGPUs(kind, asked string) error {
	names := f.registry().namesOf(kind)
	wanted := strings.Split(asked, ",")
	if asked == policy.AllGPUs && !slices.Contains(names, asked) {
		wanted = names
	}
	for _, number := range wanted {
		// A spec calls a GPU 0 or gpu0, as its generator was told.
		i := slices.IndexFunc(names, func(name string) bool { return name == number || name == "gpu"+number })
		if i < 0 {
			return fmt.Errorf("this host has no GPU %s: its CDI spec names only %s", number, strings.Join(names, ", "))
		}
		if err := f.addCDIDevice(kind, names[i]); err != nil {
			return err
		}
	}
	return nil
}

func (f *finder) addCDIDevice(kind, name string) (err error) {
	f.NeedsSysfs = true
	s, own := f.registry().lookUp(kind, name)
	if !slices.Contains(f.applied, s) {
		f.applied = append(f.applied, s)
		err = f.apply(s, s.Edits)
	}
	switch err = cmp.Or(err, f.apply(s, own)); {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("the CDI spec %s: %w (if the hardware or its driver has changed, generate the spec again)", s.path, err)
	case err != nil:
		return fmt.Errorf("the CDI spec %s: %w", s.path, err)
	}
	return nil
}

func (f *finder) apply(s *spec, e edits) error {
	if len(e.NetDevices) > 0 {
		return errors.New("a sandbox cannot be given netDevices")
	}
	for _, variable := range e.Env {
		if strings.Index(variable, "=") <= 0 || strings.Contains(variable, "\x00") {
			return fmt.Errorf("env %q: want NAME=VALUE", variable)
		}
		f.Env = append(f.Env, variable)
	}
	for _, node := range e.Nodes {
		share, err := shareOf(cmp.Or(node.HostPath, node.Path), node.Path)
		if err != nil {
			return err
		}
		if permissions := cmp.Or(node.Permissions, "rw"); permissions == "none" {
			continue
		} else if !strings.Contains(permissions, "r") || !strings.Contains(permissions, "w") {
			return fmt.Errorf("%s: the permissions %q cannot be enforced", node.Path, permissions)
		}
		if share.Dest == share.Source {
			share.Dest = ""
		}
		if err := f.addNamedNode(share); err != nil {
			return err
		}
	}
	for _, m := range e.Mounts {
		if err := f.addMount(m); err != nil {
			return err
		}
	}
	for _, h := range e.Hooks {
		if err := f.interpretHook(s, h); err != nil {
			return err
		}
	}
	return nil
}

func shareOf(source, dest string) (policy.Share, error) {
	for _, path := range []string{source, dest} {
		if clean := filepath.Clean(path); !filepath.IsAbs(path) || clean == "/" || hostpath.Within(clean, "/proc") {
			return policy.Share{}, fmt.Errorf("%q: want an absolute path, other than / and outside /proc", path)
		}
	}
	return policy.Share{Source: filepath.Clean(source), Dest: filepath.Clean(dest)}, nil
}

// addMount leaves out the sockets of the driver's daemons, which would act for the command outside the sandbox.
func (f *finder) addMount(m mount) error {
	if !slices.Contains([]string{"", "bind", "none"}, m.Type) {
		return fmt.Errorf("%s: a mount of the type %q is not supported", m.ContainerPath, m.Type)
	}
	file, err := shareOf(m.HostPath, m.ContainerPath)
	if err != nil {
		return err
	}
	if name := filepath.Base(file.Source); name == "socket" || name == "nvidia-mps" { // these exist only while a daemon runs
		return nil
	}
	switch info, err := os.Stat(file.Source); {
	case err != nil:
		return textfile.Plain(err)
	case info.Mode()&fs.ModeDevice != 0:
		return f.addNamedNode(file)
	case info.Mode()&fs.ModeSocket != 0, f.addLibrary(file):
	case hostpath.IsExecutable(file.Source) && strings.HasSuffix(filepath.Dir(file.Dest), "bin"):
		f.Programs = append(f.Programs, file)
	default:
		f.Files = append(f.Files, file)
	}
	return nil
}

// interpretHook does what a hook is for. Running it would give a program of the host's a sandbox's untrusted files to work on.
func (f *finder) interpretHook(s *spec, h hook) error {
	if !slices.Contains(h.Args, "create-symlinks") {
		if !slices.ContainsFunc(h.Args, func(arg string) bool { return slices.Contains(needlessHooks, arg) }) {
			f.Warnings = append(f.Warnings, event.CDIHookSkipped{Spec: s.path, Hook: h.Path})
		}
		return nil
	}
	for _, arg := range h.Args {
		if target, path, isLink := strings.Cut(strings.TrimPrefix(arg, "--link="), "::"); isLink {
			link, err := shareOf(path, path)
			if err != nil {
				return err
			}
			f.Links = append(f.Links, hostpath.Link{Path: link.Dest, Target: target})
		}
	}
	return nil
}
