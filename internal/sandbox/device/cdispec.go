package device

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/goccy/go-yaml"

	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// specDirs hold the host's specs of the Container Device Interface. A device in an earlier one wins.
var specDirs = []string{"/var/run/cdi", "/etc/cdi"}

const maxSpecSize = 4 << 20

// spec has the fields of a CDI spec that lockrun acts on. The reference library, and the YAML parsers that it
// uses, would slow down every start.
type spec struct {
	path    string
	Version string `json:"cdiVersion"`
	Kind    string `json:"kind"`
	Devices []struct {
		Name  string `json:"name"`
		Edits edits  `json:"containerEdits"`
	} `json:"devices"`
	// Edits come with any of the devices.
	Edits edits `json:"containerEdits"`
}

type edits struct {
	Env   []string `json:"env"`
	Nodes []struct {
		Path        string `json:"path"`
		HostPath    string `json:"hostPath"`
		Permissions string `json:"permissions"`
	} `json:"deviceNodes"`
	Mounts     []mount `json:"mounts"`
	Hooks      []hook  `json:"hooks"`
	NetDevices []any   `json:"netDevices"`
}

type mount struct {
	HostPath      string `json:"hostPath"`
	ContainerPath string `json:"containerPath"`
	Type          string `json:"type"`
}

type hook struct {
	Path string   `json:"path"`
	Args []string `json:"args"`
}

// registry is the host's specs.
type registry struct {
	specs []*spec
	// unread has an error for each file that is broken, or closed to the caller.
	unread []error
}

func (f *finder) registry() *registry {
	if f.specs != nil {
		return f.specs
	}
	f.specs = &registry{}
	for _, dir := range specDirs {
		entries, _ := os.ReadDir(dir) // most hosts have neither
		for _, entry := range entries {
			if ext := filepath.Ext(entry.Name()); entry.IsDir() || ext != ".json" && ext != ".yaml" {
				continue
			}
			if s, err := readSpec(dir + "/" + entry.Name()); err != nil {
				f.specs.unread = append(f.specs.unread, err)
			} else {
				f.specs.specs = append(f.specs.specs, s)
			}
		}
	}
	return f.specs
}

func readSpec(path string) (*spec, error) {
	text, err := textfile.Read(path, maxSpecSize)
	if err != nil {
		return nil, err
	}
	s := &spec{path: path}
	if filepath.Ext(path) == ".json" {
		err = json.Unmarshal(text, s)
	} else if err = yaml.Unmarshal(text, s); err != nil {
		err = errors.New(yaml.FormatError(err, false, false)) // on one line, without the source
	}
	if err == nil && (s.Version == "" || s.Kind == "" || len(s.Devices) == 0) {
		err = errors.New("want a cdiVersion, a kind and devices")
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return s, nil
}

// broken returns the error of the first spec that the caller could read, but not parse.
func (r *registry) broken() error {
	for _, err := range r.unread {
		if !errors.Is(err, fs.ErrPermission) {
			return fmt.Errorf("the CDI spec %w", err)
		}
	}
	return nil
}

func (r *registry) gpuKinds() (kinds []string) {
	for _, s := range r.specs {
		if strings.HasSuffix(s.Kind, "/gpu") {
			kinds = append(kinds, s.Kind)
		}
	}
	return kinds
}

func (r *registry) namesOf(kind string) (names []string) {
	for _, s := range r.specs {
		for _, device := range s.Devices {
			if s.Kind == kind && !slices.Contains(names, device.Name) {
				names = append(names, device.Name)
			}
		}
	}
	return names
}

// lookUp returns a device's own edits and its spec, which is nil if there is no such device.
func (r *registry) lookUp(kind, name string) (*spec, edits) {
	for _, s := range r.specs {
		for _, device := range s.Devices {
			if s.Kind == kind && device.Name == name {
				return s, device.Edits
			}
		}
	}
	return nil, edits{}
}
