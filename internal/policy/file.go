package policy

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/lockrun/lockrun/internal/cli"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

const (
	// FormatVersion is the policy file format's. A file without a version key is of format 1.
	FormatVersion = 1
	// MaxFileSize is the size limit of a policy, in bytes.
	MaxFileSize = 1 << 20
)

// presetKey is the key with which a file builds on presets.
const presetKey = "preset"

// loader reads files into a policy.
type loader struct {
	policy *Policy
	// including are the presets that are being read, the outermost first. loaded are those that have been.
	including, loaded []string
}

func (l *loader) loadFile(path string) error {
	text, err := textfile.Read(path, MaxFileSize)
	if err != nil {
		return fmt.Errorf("--policy %w", err)
	}
	if err := l.loadText(text, ""); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// loadText reads the presets that a text names, and then its own keys. preset is its own name, if it is one.
func (l *loader) loadText(text []byte, preset string) error {
	entries, err := Entries(text)
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(entries, func(entry Entry) bool { return entry.Key == presetKey }); i >= 0 {
		for _, name := range entries[i].Values {
			if err := l.loadPreset(name); err != nil {
				return entries[i].Errorf("%w", err)
			}
		}
		entries = slices.Delete(entries, i, i+1)
	}
	l.policy.addLayer(func() { err = l.policy.setEntries(entries, preset) })
	return err
}

func (p *Policy) setEntries(entries []Entry, preset string) error {
	known := options()
	for _, entry := range entries {
		option := find(known, entry.Key)
		if option == nil {
			return entry.Errorf("unknown key %q%s", entry.Key, suggest(entry.Key, known))
		}
		if entry.IsList && option.kind != listKind {
			return entry.Errorf("%s: want one value, not a list", entry.Key)
		}
		for _, value := range entry.Values {
			if err := p.setFrom(preset, option, value); err != nil {
				return entry.Errorf("%s %q: %w", entry.Key, value, err)
			}
		}
	}
	return nil
}

// setFrom sets an option, and notes the preset that gave the value, or "" for none.
func (p *Policy) setFrom(preset string, option *option, value string) error {
	if err := option.set(p, value); err != nil || preset == "" && p.presetOf == nil {
		return err
	}
	if p.presetOf == nil {
		p.presetOf = map[setting]string{}
	}
	if values := option.get(p); len(values) > 0 {
		p.presetOf[setting{option.name, values[len(values)-1]}] = preset
	}
	return nil
}

func suggest(key string, known []option) string {
	normal := strings.ReplaceAll(strings.ToLower(strings.TrimSpace(key)), "_", "-")
	for _, flag := range cli.Run.AllOptions() {
		if short, name, _ := flag.Split(); (normal == name || key == short) && (find(known, name) != nil || name == presetKey) {
			return fmt.Sprintf(" (did you mean %q?)", name)
		}
	}
	return " (keys are the long flags' names)"
}

// TOML returns the policy as a policy file. It leaves out --explain and --result, which apply to one call.
// A comment names the preset that gave a value. A value that would not be read back unchanged is an error.
func (p Policy) TOML() (string, error) {
	p.Explain, p.Result = false, ""
	shares := slices.Concat(p.Read, p.Write, p.ReadTry, p.WriteTry)
	for _, device := range p.Devices {
		if device.CDIName == "" {
			shares = append(shares, device.Share)
		}
	}
	for _, share := range shares {
		if again, _ := parseShare(share.String()); again != share {
			return "", fmt.Errorf("a policy file cannot name %s, which reads as PATH:DEST", share)
		}
	}
	var file strings.Builder
	for _, option := range options() {
		values := option.get(&p)
		if i := slices.IndexFunc(values, func(value string) bool { return !utf8.ValidString(value) }); i >= 0 {
			return "", fmt.Errorf("a policy file cannot contain --%s %q, which is not UTF-8", option.name, values[i])
		}
		endLine := func(value string) string {
			if preset := p.presetOf[setting{option.name, value}]; preset != "" {
				return " # preset " + preset + "\n"
			}
			return "\n"
		}
		switch {
		case len(values) == 0:
		case option.kind == listKind:
			file.WriteString(option.name + " = [\n")
			for _, value := range values {
				file.WriteString("  " + Quote(value) + "," + endLine(value))
			}
			file.WriteString("]\n")
		case option.kind == textKind:
			file.WriteString(option.name + " = " + Quote(values[0]) + endLine(values[0]))
		default:
			file.WriteString(option.name + " = " + values[0] + endLine(values[0]))
		}
	}
	return file.String(), nil
}

// Cite names an option for a message, with the preset that gave it.
func (p Policy) Cite(option string) string {
	for _, value := range find(options(), option).get(&p) {
		if preset := p.presetOf[setting{option, value}]; preset != "" {
			return "--" + option + " (from --preset " + preset + ")"
		}
	}
	return "--" + option
}

// Quote writes a TOML basic string, whose escapes are a subset of Go's.
func Quote(text string) string {
	var quoted strings.Builder
	for _, r := range text {
		switch {
		case r == '"' || r == '\\':
			quoted.WriteString(`\` + string(r))
		case strconv.IsPrint(r):
			quoted.WriteRune(r)
		default:
			fmt.Fprintf(&quoted, `\U%08X`, r)
		}
	}
	return `"` + quoted.String() + `"`
}

// ReadFile returns the policy in a file, on top of the defaults.
func ReadFile(path string) (Policy, error) {
	p := Default()
	err := (&loader{policy: &p}).loadFile(path)
	return p, err
}

// ReadText is [ReadFile] for a file's content.
func ReadText(text []byte) (Policy, error) {
	p := Default()
	err := (&loader{policy: &p}).loadText(text, "")
	return p, err
}
