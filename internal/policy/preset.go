package policy

import (
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/lockrun/lockrun/internal/sys/textfile"
)

//go:embed presets/*.toml
var builtInPresets embed.FS

const presetSuffix = ".toml"

// Preset is a policy file that has a name.
type Preset struct {
	Name string `json:"name"`
	// Path is "" for a built-in one.
	Path string `json:"path"`
	// Summary is the comment on its first line.
	Summary string `json:"summary"`
	Text    string `json:"text"`
}

// PresetDir returns where the caller's own presets are, or "". A relative path would lead into the project, so it does not count.
func PresetDir() string {
	if base := os.Getenv("XDG_CONFIG_HOME"); filepath.IsAbs(base) {
		return filepath.Join(base, "lockrun", "presets")
	} else if home := os.Getenv("HOME"); filepath.IsAbs(home) {
		return filepath.Join(home, ".config", "lockrun", "presets")
	}
	return ""
}

func isPresetName(name string) bool {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"
	return name != "" && name[0] != '.' && strings.Trim(name, allowed) == ""
}

// FindPreset returns the caller's preset of this name, or else the built-in one.
func FindPreset(name string) (Preset, error) {
	if !isPresetName(name) {
		return Preset{}, fmt.Errorf("%q is no preset's name, which has only letters, digits, dots, dashes and underscores; give a file with --policy", name)
	}
	if dir := PresetDir(); dir != "" {
		path := filepath.Join(dir, name+presetSuffix)
		if _, err := os.Lstat(path); err == nil { // if it cannot be read, the built-in one must not stand in
			text, err := textfile.Read(path, MaxFileSize)
			if err != nil {
				return Preset{}, fmt.Errorf("preset %s: %w", name, err)
			}
			return newPreset(name, path, text), nil
		}
	}
	text, err := builtInPresets.ReadFile("presets/" + name + presetSuffix)
	if err != nil {
		return Preset{}, fmt.Errorf("unknown preset %q; there are %s", name, strings.Join(PresetNames(), ", "))
	}
	return newPreset(name, "", text), nil
}

func newPreset(name, path string, text []byte) Preset {
	preset := Preset{Name: name, Path: path, Text: string(text)}
	if line, _, _ := strings.Cut(preset.Text, "\n"); strings.HasPrefix(line, "#") {
		preset.Summary = strings.TrimSpace(line[1:])
	}
	return preset
}

// PresetNames lists the caller's presets and the built-in ones.
func PresetNames() (names []string) {
	builtIn, _ := fs.ReadDir(builtInPresets, "presets")
	own, _ := os.ReadDir(PresetDir()) // most users have none
	for _, entry := range slices.Concat(builtIn, own) {
		if name, found := strings.CutSuffix(entry.Name(), presetSuffix); found && isPresetName(name) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// loadPreset reads a preset, unless it has been read already.
func (l *loader) loadPreset(name string) error {
	if slices.Contains(l.including, name) {
		return errors.New("the presets form a cycle: " + strings.Join(append(l.including, name), " -> "))
	} else if slices.Contains(l.loaded, name) {
		return nil
	}
	preset, err := FindPreset(name)
	if err != nil {
		return err
	}
	l.including = append(l.including, name)
	err = l.loadText([]byte(preset.Text), name)
	l.including, l.loaded = l.including[:len(l.including)-1], append(l.loaded, name)
	if preset.Path != "" {
		l.policy.Files = append(l.policy.Files, preset.Path)
		name += " (" + preset.Path + ")"
	}
	if err != nil {
		return fmt.Errorf("preset %s: %w", name, err)
	}
	return nil
}
