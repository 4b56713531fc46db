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

func (p *Policy) readFile(path string) error {
	text, err := textfile.Read(path, MaxFileSize)
	if err != nil {
		return fmt.Errorf("--policy %w", err)
	}
	if err := p.readText(text); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func (p *Policy) readText(text []byte) error {
	entries, err := Entries(text)
	if err != nil {
		return err
	}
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
			if err := option.set(p, value); err != nil {
				return entry.Errorf("%s %q: %w", entry.Key, value, err)
			}
		}
	}
	return nil
}

func suggest(key string, known []option) string {
	normal := strings.ReplaceAll(strings.ToLower(strings.TrimSpace(key)), "_", "-")
	for _, flag := range cli.Run.AllOptions() {
		if short, name, _ := flag.Split(); (normal == name || key == short) && find(known, name) != nil {
			return fmt.Sprintf(" (did you mean %q?)", name)
		}
	}
	return " (keys are the long flags' names)"
}

// TOML returns the policy as a policy file. It leaves out --explain and --result, which apply to one call.
// A value that would not be read back unchanged is an error.
func (p Policy) TOML() (string, error) {
	p.Explain, p.Result = false, ""
	for _, share := range slices.Concat(p.Read, p.Write) {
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
		switch {
		case len(values) == 0:
		case option.kind == listKind:
			file.WriteString(option.name + " = [\n")
			for _, value := range values {
				file.WriteString("  " + Quote(value) + ",\n")
			}
			file.WriteString("]\n")
		case option.kind == textKind:
			file.WriteString(option.name + " = " + Quote(values[0]) + "\n")
		default:
			file.WriteString(option.name + " = " + values[0] + "\n")
		}
	}
	return file.String(), nil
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
	err := p.readFile(path)
	return p, err
}
