// Package safejson adds to encoding/json what untrusted data needs: a bound on memory, and strings of any bytes.
package safejson

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
)

// maxValues bounds the memory of a decoded document, where "{}," can become 150 bytes.
const maxValues = 1 << 18

// CheckSize refuses a document with more values than any real one has.
func CheckSize(text []byte) error {
	if len(text) < maxValues {
		return nil
	}
	values, inString := 1, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\':
			i++
		case c == '"':
			inString = !inString
		case c == ',' && !inString:
			values++
		}
	}
	if values > maxValues {
		return fmt.Errorf("there are %d values; the limit is %d", values, maxValues)
	}
	return nil
}

// TypeError is a value of the wrong type. Field and Value are as in [json.UnmarshalTypeError].
type TypeError struct {
	Line         int
	Field, Value string
}

func (e *TypeError) Error() string {
	return fmt.Sprintf("line %d: %s cannot be %s", e.Line, cmp.Or(e.Field, "the document"), e.Value)
}

// Decode is json.Unmarshal within [CheckSize], with errors that name the line.
func Decode(text []byte, into any) error {
	if err := CheckSize(text); err != nil {
		return err
	}
	err := json.Unmarshal(text, into)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("line %d: %w", lineAt(text, syntax.Offset), err)
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return &TypeError{Line: lineAt(text, mismatch.Offset), Field: mismatch.Field, Value: mismatch.Value}
	}
	return err
}

func lineAt(text []byte, offset int64) int {
	return 1 + bytes.Count(text[:min(int(offset), len(text))], []byte("\n"))
}
