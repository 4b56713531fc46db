package boxdir

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/lockrun/lockrun/internal/box/protocol"
	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/sandbox"
	"github.com/lockrun/lockrun/internal/sandbox/store"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// Record is what a box stores besides its policy. Once the box exists, only its keeper writes either.
type Record struct {
	Version int       `json:"version"`
	Created time.Time `json:"created"`
	Expires time.Time `json:"expires,omitzero"`
	sandbox.PinnedInputs
	// PassedByName is set if the policy has only the name of each variable that was given as -e NAME.
	// Otherwise the policy has those values too, and they cannot be told from the ones that were typed.
	PassedByName bool `json:"passed_by_name,omitempty"`

	// The rest is from the last start.
	Isolation string        `json:"isolation,omitempty"`
	Layers    []store.Layer `json:"layers,omitempty"`
	Cgroups   []string      `json:"cgroups,omitempty"`
}

// HasExpired reports whether the box has outlived its --ttl.
func (r Record) HasExpired() bool { return !r.Expires.IsZero() && time.Now().After(r.Expires) }

// SetLayers keeps the covered paths of earlier starts, since a mount point stays in a layer when its mount has gone.
func (r *Record) SetLayers(layers []store.Layer) {
	for i, layer := range layers {
		for _, old := range r.Layers {
			if old.Path == layer.Path {
				layers[i].Covered = slices.Compact(slices.Sorted(slices.Values(slices.Concat(old.Covered, layer.Covered))))
			}
		}
	}
	r.Layers = layers
}

// ReadRecord refuses a record in another version of the format.
func (d Dir) ReadRecord() (r Record, err error) {
	text, err := os.ReadFile(d.Entry(recordFile))
	if _, dirErr := os.Stat(d.Path); err != nil && errors.Is(dirErr, fs.ErrNotExist) {
		return r, protocol.NoSuchBoxError(d.Name)
	}
	var head struct{ Version int }
	if err == nil {
		err = json.Unmarshal(text, &head)
	}
	if err == nil && head.Version != FormatVersion && head.Version != LayeredVersion {
		return r, fmt.Errorf("box %s has format %d; this lockrun reads formats %d and %d", d.Name, head.Version, FormatVersion, LayeredVersion)
	}
	if err == nil {
		err = json.Unmarshal(text, &r)
	}
	if err != nil {
		return r, fmt.Errorf("box %s is damaged: %s: %w", d.Name, recordFile, textfile.Plain(err))
	}
	return r, nil
}

// Read returns the record and the policy.
func (d Dir) Read() (r Record, p policy.Policy, err error) {
	if r, err = d.ReadRecord(); err != nil {
		return r, p, err
	}
	if p, err = policy.ReadFile(d.Entry(policyFile)); err != nil {
		return r, p, fmt.Errorf("box %s is damaged: %w", d.Name, err)
	}
	return r, p, nil
}

// WriteRecord replaces the record atomically.
func (d Dir) WriteRecord(r Record) error {
	if stored, err := d.ReadRecord(); err == nil { // the keeper of a stopped box does not hear of MarkLayered
		r.Version = max(r.Version, stored.Version)
	}
	text, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	return WriteFile(d.Entry(recordFile), append(text, '\n'), fstree.SyncContent)
}

// MarkLayered gives a stopped box [LayeredVersion].
func (d Dir) MarkLayered() error {
	r, err := d.ReadRecord()
	if err != nil || r.Version == LayeredVersion {
		return err
	}
	r.Version = LayeredVersion
	return d.WriteRecord(r)
}

// WritePolicy replaces the policy atomically.
func (d Dir) WritePolicy(p policy.Policy) error {
	text, err := p.TOML()
	if err != nil {
		return err
	}
	return WriteFile(d.Entry(policyFile), fmt.Appendf(nil, "version = %d\n%s", policy.FormatVersion, text), fstree.SyncContent)
}

// WriteFile replaces a file of a box atomically. Its draft has a fixed name, so that crashes leave at most one.
func WriteFile(path string, content []byte, durability fstree.Durability) error {
	return fstree.WriteFile(path, content, fstree.WriteOptions{Mode: 0o600, Durability: durability, Draft: path + ".new"})
}
