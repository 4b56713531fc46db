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

// Header returns the line that starts the entry's section.
func (e Entry) Header() string {
	if e.Subsection == "" {
		return "[" + e.Section + "]\n"
	}
	return "[" + e.Section + " " + quote(e.Subsection) + "]\n"
}

// String returns the entry as lines of a config file.
func (e Entry) String() string { return e.Header() + "\t" + e.Key + " = " + quote(e.Value) + "\n" }

func quote(text string) string {
	return `"` + strings.ReplaceAll(strings.ReplaceAll(strings.ReplaceAll(text, `\`, `\\`), `"`, `\"`), "\n", `\n`) + `"`
}

// Parse returns a file's entries, up to its first error, and whether it had none.
func Parse(text string) (entries []Entry, valid bool) {
	file := ParseFile(text)
	for _, setting := range file.Settings {
		entries = append(entries, setting.Entry)
	}
	return entries, file.IsValid()
}

// File is a config file with the place of each entry, so that it can be edited.
type File struct {
	// Text has no byte order mark, and its lines end in a line feed alone.
	Text string
	// Settings are those before the offset ValidUpTo.
	Settings  []Setting
	ValidUpTo int
}

// Setting is an entry, and the offsets of its key and of the end of its value.
type Setting struct {
	Entry
	Start, End int
}

// IsValid reports whether the whole file was understood.
func (f File) IsValid() bool { return f.ValidUpTo == len(f.Text) }

// These bound the work that a hostile file can cause. Beyond them it counts as not valid.
const maxHeaderLength, maxSettings = 1024, 50_000

// ParseFile reads a file up to its first error.
func ParseFile(text string) File {
	file := File{Text: strings.ReplaceAll(strings.TrimPrefix(text, "\ufeff"), "\r\n", "\n")}
	var entry Entry
	for rest, ok := file.Text, true; ok; {
		rest = strings.TrimLeft(rest, " \t\r\n")
		start, isSetting := len(file.Text)-len(rest), false
		switch file.ValidUpTo = start; {
		case rest == "":
			return file
		case rest[0] == '#' || rest[0] == ';':
			_, rest, _ = strings.Cut(rest, "\n")
		case rest[0] == '[':
			entry.Section, entry.Subsection, rest, ok = cutHeader(rest[1:])
		default:
			entry.Key, entry.Value, rest, ok = cutSetting(rest)
			isSetting = true
		}
		end := len(file.Text) - len(rest)
		// Git ends a name at a null byte, so that [core "pager\0"] would set core.pager.
		ok = ok && !strings.Contains(file.Text[start:end], "\x00")
		if ok = ok && len(entry.Section)+len(entry.Subsection) <= maxHeaderLength && len(file.Settings) < maxSettings; ok && isSetting {
			file.Settings = append(file.Settings, Setting{entry, start, end})
		}
	}
	return file
}

func cutName(text string) (name, rest string) {
	rest = strings.TrimLeftFunc(text, func(r rune) bool {
		return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || r == '-' || r == '.'
	})
	return strings.ToLower(text[:len(text)-len(rest)]), strings.TrimLeft(rest, " \t")
}

func cutHeader(text string) (section, subsection, rest string, ok bool) {
	section, text = cutName(text)
	section, subsection, hasDot := strings.Cut(section, ".") // the older way to write a subsection
	if rest, ok = strings.CutPrefix(text, "]"); ok {
		return section, subsection, rest, true
	}
	text, ok = strings.CutPrefix(text, `"`)
	var name []byte
	if hasDot {
		name = []byte(subsection + ".")
	}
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
	case key == "" || strings.Contains(key, "."):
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
