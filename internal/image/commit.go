package image

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/lockrun/lockrun/internal/image/reference"
	"github.com/lockrun/lockrun/internal/image/source"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// Commit stores, under the name ref, the image baseID with one more layer, which is an uncompressed
// tar. With no baseID the layer is the whole image. It returns the new image's ID.
func Commit(ref, baseID string, layer io.Reader, config Config) (id string, err error) {
	name, err := parseNewName(ref)
	if err != nil {
		return "", err
	}
	var base *Image
	if baseID != "" {
		if base, err = openStored(baseID); err != nil {
			return "", fmt.Errorf("image %s: %w", baseID, err)
		}
		defer base.Close()
	}
	a, err := newAssembly(nil)
	if err != nil {
		return "", err
	}
	defer a.finish(&err)
	image, err := a.extend(name, base, "of changes", layer, config, "lockrun box commit")
	if err != nil {
		return "", err
	}
	defer image.Close()
	return image.ID, nil
}

func parseNewName(ref string) (reference.Reference, error) {
	name, err := reference.Parse(ref)
	if isWholeID(ref) || name.Digest != "" {
		return name, fmt.Errorf("%q cannot name a new image: give NAME or NAME:TAG, without a digest", ref)
	}
	return name, err
}

// extend stores base, which may be nil, with one more layer.
func (a *assembly) extend(name reference.Reference, base *Image, layerName string, tar io.Reader, config Config, command string) (*Image, error) {
	configuration, err := json.Marshal(source.Host())
	var layers []source.Layer
	if base != nil {
		configuration, err = os.ReadFile(a.store.path(blobsDir, hexOf(base.ID)))
		for _, d := range base.record.Diffs {
			layers = append(layers, source.Layer{Name: d.ID, DiffID: d.ID, Open: func() (io.ReadCloser, error) {
				return nil, errors.New("it is missing from the store; pull or import its image again")
			}})
		}
	}
	if err != nil {
		return nil, textfile.Plain(err)
	}
	layers = append(layers, source.Layer{Name: layerName, Open: func() (io.ReadCloser, error) { return io.NopCloser(tar), nil }})
	if err := a.unpack(layers); err != nil {
		return nil, err
	}
	if configuration, err = updateConfiguration(configuration, config, a.total.Diffs, command); err != nil {
		return nil, err
	}
	return a.publish(configuration, nameRecord{Name: name.String()})
}

// updateConfiguration keeps all that lockrun does not read, such as labels and ports.
func updateConfiguration(configuration []byte, config Config, diffs []diff, command string) ([]byte, error) {
	var whole map[string]any
	if err := json.Unmarshal(configuration, &whole); err != nil {
		return nil, err
	}
	if whole == nil {
		return nil, errors.New("the image's configuration is empty")
	}
	run, _ := whole["config"].(map[string]any)
	if run == nil {
		run = map[string]any{}
	}
	set := func(key string, value any, length int) {
		if run[key] = value; length == 0 {
			delete(run, key)
		}
	}
	set("Env", config.Env, len(config.Env))
	set("Entrypoint", config.Entrypoint, len(config.Entrypoint))
	set("Cmd", config.Cmd, len(config.Cmd))
	set("User", config.User, len(config.User))
	set("WorkingDir", config.WorkingDir, len(config.WorkingDir))
	var ids []string
	for _, d := range diffs {
		ids = append(ids, d.ID)
	}
	now := time.Now().UTC().Format(time.RFC3339Nano)
	// A history must account for every layer, or be absent.
	if history, _ := whole["history"].([]any); len(history) > 0 || len(diffs) == 1 {
		whole["history"] = append(history, map[string]string{"created": now, "created_by": command})
	}
	whole["config"], whole["created"], whole["rootfs"] = run, now, map[string]any{"type": "layers", "diff_ids": ids}
	return json.Marshal(whole)
}
