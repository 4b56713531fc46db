package box

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/lockrun/lockrun/internal/changes"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/sandbox"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// FormatVersion is that of a box's directory.
const FormatVersion = 1

// sinceFile is among the files, so that snapshots have it. It says when the box began to see its --cow shares.
const sinceFile = "since"

// record is what a box keeps besides its policy. Once the box exists, only its keeper writes either.
type record struct {
	Version int       `json:"version"`
	Created time.Time `json:"created"`
	Expires time.Time `json:"expires,omitzero"`
	sandbox.PinnedInputs
	// PassedByName: the policy has only the name of each variable that was passed without a value.
	// Without this it has the values too, and they cannot be told from those that were typed.
	PassedByName bool `json:"passed_by_name,omitempty"`

	// The rest is from the last start.
	Isolation string          `json:"isolation,omitempty"`
	Layers    []sandbox.Layer `json:"layers,omitempty"`
	Cgroups   []string        `json:"cgroups,omitempty"`
}

func (r record) hasExpired() bool { return !r.Expires.IsZero() && time.Now().After(r.Expires) }

// noteLayers keeps what earlier starts put in a layer: a mount point stays when its mount has gone.
func (r *record) noteLayers(layers []sandbox.Layer) {
	for i, layer := range layers {
		for _, old := range r.Layers {
			if old.Path == layer.Path {
				layers[i].Covered = slices.Compact(slices.Sorted(slices.Values(slices.Concat(old.Covered, layer.Covered))))
			}
		}
	}
	r.Layers = layers
}

func (b *Box) readRecord() (r record, err error) {
	text, err := os.ReadFile(b.path(recordFile))
	if _, dirErr := os.Stat(b.dir); err != nil && errors.Is(dirErr, fs.ErrNotExist) {
		return r, b.isGone()
	}
	var head struct{ Version int }
	if err == nil {
		err = json.Unmarshal(text, &head)
	}
	if err == nil && head.Version != FormatVersion {
		return r, fmt.Errorf("box %s has format %d; this lockrun reads format %d", b.Name, head.Version, FormatVersion)
	}
	if err == nil {
		err = json.Unmarshal(text, &r)
	}
	if err != nil {
		return r, fmt.Errorf("box %s is damaged: %s: %w", b.Name, recordFile, textfile.Plain(err))
	}
	return r, nil
}

func (b *Box) read() (r record, p policy.Policy, err error) {
	if r, err = b.readRecord(); err != nil {
		return r, p, err
	}
	if p, err = policy.ReadFile(b.path(policyFile)); err != nil {
		return r, p, fmt.Errorf("box %s is damaged: %w", b.Name, err)
	}
	return r, p, nil
}

func (b *Box) writeRecord(r record) error {
	text, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	return writeFile(b.path(recordFile), append(text, '\n'), true)
}

func (b *Box) writePolicy(p policy.Policy) error {
	text, err := p.TOML()
	if err != nil {
		return err
	}
	return writeFile(b.path(policyFile), fmt.Appendf(nil, "version = %d\n%s", policy.FormatVersion, text), true)
}

func temporaryIn(dir string) string {
	return fmt.Sprintf("%s/%s%012x", dir, unfinished, rand.Uint64()>>16)
}

// writeFile replaces a file whole. If it is durable, a power cut leaves the old content or the new.
func writeFile(path string, content []byte, durable bool) error {
	file, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return textfile.Plain(err)
	}
	if _, err = file.Write(content); err == nil && durable {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		_ = os.Remove(file.Name())
	}
	return textfile.Plain(err)
}

// makeFiles makes the directory of a box's files as they are when it is new.
func makeFiles(dir string) error {
	if err := os.Mkdir(dir, 0o700); err != nil {
		return textfile.Plain(err)
	}
	return writeSince(dir)
}

func writeSince(files string) error {
	return writeFile(filepath.Join(files, sinceFile), changes.Now().AppendFormat(nil, time.RFC3339Nano), false)
}

// since returns the zero time for a damaged file, which makes every change to an existing file a conflict.
func (b *Box) since() time.Time {
	text, _ := os.ReadFile(filepath.Join(b.dir, sandbox.FilesDir, sinceFile))
	since, _ := time.Parse(time.RFC3339Nano, string(text))
	return since
}
