package policy

import (
	"fmt"
	"strings"
	"unicode"

	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// ReadEnvFile returns a file's variables as values of --env. As in Docker, a line is NAME=VALUE, NAME or a
// comment, and quotes and spaces in a value are part of it. An error does not quote a line, which may be a secret.
func ReadEnvFile(path string) (variables []string, err error) {
	text, err := textfile.Read(path, MaxFileSize)
	if err != nil {
		return nil, fmt.Errorf("--env-file %w", err)
	}
	number := 0
	for line := range strings.Lines(string(text)) {
		line = strings.TrimLeftFunc(strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r"), unicode.IsSpace)
		name, _, hasValue := strings.Cut(line, "=")
		if !hasValue {
			line = strings.TrimSpace(line)
			name = line
		}
		cause := ""
		switch number++; {
		case strings.ContainsRune(line, 0):
			cause = "it has a null byte, as UTF-16 without a byte order mark does"
		case strings.ContainsRune(line, '\r'):
			cause = "it has a carriage return that no line feed follows"
		case line == "" || line[0] == '#':
			continue
		case strings.HasPrefix(name, "export "):
			cause = `want NAME=VALUE, without "export"`
		case name == "" || strings.ContainsFunc(name, func(r rune) bool { return unicode.IsSpace(r) || !unicode.IsPrint(r) }):
			cause = "want NAME=VALUE or NAME, with no space or invisible character in the name"
		default:
			variables = append(variables, line)
			continue
		}
		return nil, fmt.Errorf("--env-file %s: line %d: %s", path, number, cause)
	}
	return variables, nil
}
