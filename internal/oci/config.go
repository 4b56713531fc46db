package oci

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/rootfs"
	"github.com/lockrun/lockrun/internal/sys/quickjson"
	"github.com/lockrun/lockrun/internal/sys/safejson"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

const (
	// ConfigName is the file in a bundle that describes its container.
	ConfigName = "config.json"

	maxConfigSize = 16 << 20
	maxMounts     = 16384
)

// Process is the specification's process, with the proposed landlock field.
type Process struct {
	specs.Process
	Landlock *landlockField `json:"landlock,omitempty"`
}

// config is a bundle's config.json. Spec.Process points into Process.
type config struct {
	specs.Spec
	Process *Process `json:"process,omitempty"`
}

// decode reads JSON. The specification says to ignore unknown fields, so the first one only causes a warning.
func decode(text []byte, into any, events event.Sink) error {
	if err := safejson.CheckSize(text); err != nil {
		return err
	}
	if quickjson.Decode(text, into) {
		return nil
	}
	if field := nullID(text); field != "" {
		return fmt.Errorf("%s: an id must be a number, not null", field)
	}
	strict := json.NewDecoder(bytes.NewReader(text))
	strict.DisallowUnknownFields()
	strictErr := strict.Decode(into)
	if strictErr == nil && len(bytes.TrimSpace(text[strict.InputOffset():])) == 0 {
		return nil
	}
	err := safejson.Decode(text, into)
	if mismatch, ok := errors.AsType[*safejson.TypeError](err); ok {
		// The field's path includes the names of embedded Go types, which are not in the file.
		mismatch.Field = strings.NewReplacer("Process.", "", "Spec.", "").Replace(mismatch.Field)
	} else if err == nil {
		events.Emit(event.UnknownFieldIgnored{Err: strictErr})
	}
	return err
}

// ReadProcess reads exec's --process file.
func (r Runtime) ReadProcess(path string) (*Process, error) {
	var process Process
	return &process, readJSON(path, &process, r.Events)
}

// ReadResources reads update's --resources file, or with "-" stdin.
func (c *Container) ReadResources(path string) (resources specs.LinuxResources, err error) {
	err = readJSON(path, &resources, c.events)
	// Docker sends 0 for each limit that it leaves alone.
	if pids := resources.Pids; pids != nil && pids.Limit != nil && *pids.Limit == 0 {
		resources.Pids = nil
	}
	return resources, err
}

func readJSON(path string, into any, events event.Sink) (err error) {
	var text []byte
	if path == "-" {
		text, err = textfile.ReadOpen(os.Stdin, maxConfigSize)
	} else {
		text, err = textfile.Read(path, maxConfigSize)
	}
	if err != nil {
		return err
	}
	if err := decode(text, into, events); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// parseConfig reads a config and makes its paths absolute.
func parseConfig(text []byte, bundle string, events event.Sink) (*config, error) {
	var c config
	if err := decode(text, &c, events); err != nil {
		return nil, err
	}
	if err := c.check(events); err != nil {
		return nil, err
	}
	c.Spec.Process = &c.Process.Process
	if c.Hooks == nil {
		c.Hooks = &specs.Hooks{}
	}
	absolute := func(path string) string {
		if filepath.IsAbs(path) {
			return path
		}
		return filepath.Join(bundle, path)
	}
	c.Root.Path = filepath.Clean(absolute(c.Root.Path))
	for i, mount := range c.Mounts {
		// Bundles written for runc may give a destination as its path on the host.
		if inside, ok := strings.CutPrefix(mount.Destination, c.Root.Path+"/"); ok {
			c.Mounts[i].Destination = "/" + inside
		}
		if rootfs.IsBind(mount) && mount.Source != "" {
			c.Mounts[i].Source = absolute(mount.Source)
		}
	}
	return &c, nil
}

func (c *config) check(events event.Sink) error {
	switch {
	case c.Version != "" && !strings.HasPrefix(c.Version, "1."):
		return fmt.Errorf("ociVersion %q is not supported; lockrun implements %s", c.Version, specs.Version)
	case c.Process == nil:
		return errors.New("process property must not be empty")
	case c.Root == nil || c.Root.Path == "":
		return errors.New("root.path must be specified")
	case c.Windows != nil || c.Solaris != nil || c.VM != nil || c.ZOS != nil || c.FreeBSD != nil:
		return errors.New("the windows, solaris, vm, zos and freebsd sections are not supported")
	case c.Linux == nil:
		return errors.New("the linux section must be specified")
	case c.Linux.IntelRdt != nil:
		return errors.New("linux.intelRdt: Intel RDT is not supported")
	}
	if count := len(c.Mounts) + len(c.Linux.MaskedPaths) + len(c.Linux.ReadonlyPaths) + len(c.Linux.Devices); count > maxMounts {
		return fmt.Errorf("there are %d mounts, devices, and masked and read-only paths; the limit is %d", count, maxMounts)
	}
	if resources := c.Linux.Resources; resources != nil && len(resources.Devices) > maxRules {
		return fmt.Errorf("there are %d device rules; the limit is %d", len(resources.Devices), maxRules)
	}
	if c.Process.User.Username != "" || c.Process.CommandLine != "" {
		events.Emit(event.WindowsFieldsIgnored{})
	}
	return checkHooks(c.Hooks)
}
