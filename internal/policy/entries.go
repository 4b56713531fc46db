package policy

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"

	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// maxKeys is far more than any policy has. The decoder's time grows with the square of their number.
const maxKeys = 256

// Entry is one key of a policy's text.
type Entry struct {
	Key  string
	Line int
	// Values holds a list's items, or a single value, as text.
	Values []string
	IsList bool
}

// Errorf returns an error that names the entry's line.
func (e Entry) Errorf(format string, args ...any) error {
	return fmt.Errorf("line %d: %w", e.Line, fmt.Errorf(format, args...))
}

// Entries parses a policy into its keys, in order. It checks the version key, and does not return it.
func Entries(text []byte) (entries []Entry, err error) {
	if len(text) > MaxFileSize {
		return nil, fmt.Errorf("the policy is larger than the limit of %d KiB", MaxFileSize>>10)
	}
	text = textfile.Decode(text) // An OCI annotation has not been through textfile.Read.
	keys, err := flatKeys(text)
	if err != nil {
		return nil, err
	}
	var values map[string]any
	if err := toml.Unmarshal(text, &values); err != nil {
		return nil, syntaxError(text, err)
	}
	for _, entry := range keys {
		if err := entry.fill(values[entry.Key]); err != nil {
			return nil, err
		}
		if entry.Key != "version" {
			entries = append(entries, entry)
		} else if !slices.Equal(entry.Values, []string{strconv.Itoa(FormatVersion)}) {
			return nil, entry.Errorf("version %s: this lockrun reads version %d", strings.Join(entry.Values, ","), FormatVersion)
		}
	}
	return entries, nil
}

// flatKeys lists the keys up to any syntax error, and refuses tables before the decoder builds them.
func flatKeys(text []byte) (entries []Entry, err error) {
	var parser unstable.Parser
	parser.Reset(text)
	line, counted := 1, uint32(0)
	for parser.NextExpression() {
		expression := parser.Expression()
		parts := expression.Key()
		parts.Next()
		key := parts.Node()
		line, counted = line+bytes.Count(text[counted:key.Raw.Offset], []byte("\n")), key.Raw.Offset
		entry := Entry{Key: string(key.Data), Line: line}
		if expression.Kind != unstable.KeyValue || parts.Next() || !isFlat(expression.Value()) {
			return nil, entry.tableError()
		}
		if entries = append(entries, entry); len(entries) > maxKeys {
			return nil, entry.Errorf("a policy can have at most %d keys", maxKeys)
		}
	}
	return entries, nil
}

func isFlat(value *unstable.Node) bool {
	for items := value.Children(); items.Next(); {
		if kind := items.Node().Kind; kind == unstable.Array || kind == unstable.InlineTable {
			return false
		}
	}
	return value.Kind != unstable.InlineTable
}

func syntaxError(text []byte, err error) error {
	message := strings.TrimPrefix(err.Error(), "toml: ")
	syntax, ok := errors.AsType[*toml.DecodeError](err)
	if !ok {
		return errors.New(message)
	}
	number, column := syntax.Position()
	lines := strings.SplitN(string(text), "\n", number+1)
	line := lines[min(number, len(lines))-1]
	// For a curly quote or a no-break space, the decoder would name only the first byte.
	if r, _ := utf8.DecodeRuneInString(line[min(column-1, len(line)):]); r > utf8.RuneSelf && r != utf8.RuneError {
		message = fmt.Sprintf("unexpected %#U; outside a string, TOML takes only plain spaces, quotes and letters", r)
	}
	return fmt.Errorf("line %d: %s, in: %.80s", number, message, strings.TrimSpace(line))
}

func (e Entry) tableError() error {
	return e.Errorf("%s: want a string, a number or a list of them; a policy has no tables", e.Key)
}

func (e *Entry) fill(value any) error {
	items, isList := value.([]any)
	if e.IsList = isList; !isList {
		items = []any{value}
	}
	for _, item := range items {
		switch item := item.(type) {
		case string, int64, bool:
			e.Values = append(e.Values, fmt.Sprint(item))
		case float64:
			e.Values = append(e.Values, strconv.FormatFloat(item, 'f', -1, 64))
		default:
			return e.tableError()
		}
	}
	return nil
}
