// Package textfile reads small text files: configuration as editors save it, and the kernel's own.
package textfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Read returns a file's text as UTF-8 without a byte order mark. A file over limit bytes is an error.
func Read(path string, limit int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, Plain(err)
	}
	defer file.Close()
	return ReadOpen(file, limit)
}

// ReadOpen is [Read] for a file that is open, such as stdin.
func ReadOpen(file *os.File, limit int64) ([]byte, error) {
	buffer := bytes.NewBuffer(make([]byte, 0, 16<<10))
	if _, err := buffer.ReadFrom(io.LimitReader(file, limit+1)); err != nil {
		return nil, Plain(err)
	}
	if int64(buffer.Len()) > limit {
		return nil, fmt.Errorf("%s is larger than the limit of %d KiB", file.Name(), limit>>10)
	}
	return Decode(buffer.Bytes()), nil
}

// Plain rewords a file error as "PATH: cause", without the system call's name.
func Plain(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("%s: %w", pathErr.Path, pathErr.Err)
	}
	return err
}

// Decode removes a byte order mark, and converts UTF-16 that has one to UTF-8. Other text stays as it is.
func Decode(text []byte) []byte {
	decoded, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), text) // bad UTF-16 gives U+FFFD, not an error
	return decoded
}

// maxJSONValues bounds what a document takes once decoded, where "{}," can become 150 bytes.
const maxJSONValues = 1 << 18

// CheckJSONSize refuses a document with more values than any real one has.
func CheckJSONSize(text []byte) error {
	if len(text) < maxJSONValues {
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
	if values > maxJSONValues {
		return fmt.Errorf("there are %d values; the limit is %d", values, maxJSONValues)
	}
	return nil
}

// DecodeJSON is json.Unmarshal within [CheckJSONSize], with errors that name the line.
func DecodeJSON(text []byte, into any) error {
	if err := CheckJSONSize(text); err != nil {
		return err
	}
	err := json.Unmarshal(text, into)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("line %d: %w", lineAt(text, syntax.Offset), err)
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("line %d: %s cannot be %s", lineAt(text, mismatch.Offset), describe(mismatch.Field), mismatch.Value)
	}
	return err
}

func describe(field string) string {
	if field == "" {
		return "the document"
	}
	return field
}

func lineAt(text []byte, offset int64) int {
	return 1 + bytes.Count(text[:min(int(offset), len(text))], []byte("\n"))
}
