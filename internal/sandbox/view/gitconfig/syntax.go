// Package gitconfig reads and writes git's config files, and knows which of their settings hold no
// credentials. It reads them itself because starting git would cost more than a whole run's set-up.
package gitconfig

import (
	"slices"
	"strings"
)

// Entry is one setting. Section and Key are in lower case.
type Entry struct{ Section, Subsection, Key, Value string }

// Name returns the section and the key, as in "filter.clean" for filter.lfs.clean.
func (e Entry) Name() string { return e.Section + "." + e.Key }

// IsTrue reads the value as a boolean.
func (e Entry) IsTrue() bool {
	return !slices.Contains([]string{"", "0", "false", "no", "off"}, strings.ToLower(e.Value))
}

// String returns the entry as lines of a config file.
func (e Entry) String() string {
	header := e.Section
	if e.Subsection != "" {
		header += " " + quote(e.Subsection)
	}
	return "[" + header + "]\n\t" + e.Key + " = " + quote(e.Value) + "\n"
}

func quote(text string) string {
	return `"` + strings.ReplaceAll(strings.ReplaceAll(strings.ReplaceAll(text, `\`, `\\`), `"`, `\"`), "\n", `\n`) + `"`
}

// Parse returns a file's entries, up to its first error, and whether it had none.
func Parse(text string) (entries []Entry, valid bool) {
	var entry Entry
	for text = strings.ReplaceAll(text, "\r\n", "\n"); ; {
		text = strings.TrimLeft(text, " \t\r\n")
		ok := true
		switch {
		case text == "":
			return entries, true
		case text[0] == '#' || text[0] == ';':
			_, text, _ = strings.Cut(text, "\n")
		case text[0] == '[':
			entry.Section, entry.Subsection, text, ok = cutHeader(text[1:])
		default:
			if entry.Key, entry.Value, text, ok = cutSetting(text); ok {
				entries = append(entries, entry)
			}
		}
		if !ok {
			return entries, false
		}
	}
}

func cutName(text string) (name, rest string) {
	rest = strings.TrimLeftFunc(text, func(r rune) bool {
		return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || r == '-' || r == '.'
	})
	return strings.ToLower(text[:len(text)-len(rest)]), strings.TrimLeft(rest, " \t")
}

func cutHeader(text string) (section, subsection, rest string, ok bool) {
	section, text = cutName(text)
	if rest, ok = strings.CutPrefix(text, "]"); ok {
		section, subsection, _ = strings.Cut(section, ".") // the older way to write a subsection
		return section, subsection, rest, true
	}
	text, ok = strings.CutPrefix(text, `"`)
	var name []byte
	for i := 0; ok && i < len(text) && text[i] != '\n'; i++ {
		if text[i] == '"' {
			rest, ok = strings.CutPrefix(text[i+1:], "]")
			return section, string(name), rest, ok
		}
		if text[i] == '\\' && i+1 < len(text) && text[i+1] != '\n' {
			i++
		}
		name = append(name, text[i])
	}
	return "", "", "", false
}

func cutSetting(text string) (key, value, rest string, ok bool) {
	switch key, text = cutName(text); {
	case key == "":
		return "", "", "", false
	case text == "" || text[0] == '\n':
		return key, "true", text, true
	case text[0] != '=':
		return "", "", "", false
	}
	value, rest, ok = cutValue(text[1:])
	return key, value, rest, ok
}

func cutValue(text string) (value, rest string, ok bool) {
	var content []byte
	quoted, end := false, 0 // end leaves out trailing white space
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\n' || !quoted && (c == '#' || c == ';'):
			return string(content[:end]), text[i:], !quoted
		case !quoted && (c == ' ' || c == '\t' || c == '\r'):
			if len(content) > 0 {
				content = append(content, c)
			}
			continue
		case c == '"':
			quoted = !quoted
		case c != '\\':
			content = append(content, c)
		case i+1 == len(text) || text[i+1] == '\n':
			i++
		default:
			i++
			escape := strings.IndexByte(`ntb"\`, text[i])
			if escape < 0 {
				return "", "", false
			}
			content = append(content, "\n\t\b\"\\"[escape])
		}
		end = len(content)
	}
	return string(content[:end]), "", !quoted
}
