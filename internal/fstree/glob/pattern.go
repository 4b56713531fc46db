// Package glob finds the paths that match patterns, in a tree that a sandbox may have written.
//
// A pattern is an absolute path with *, ?, [a-z], {a,b}, or ** for any number of directories. With a
// slash at its end it matches only directories. A wildcard matches a leading dot, and never follows a link.
package glob

import (
	"os"
	"strings"
)

const special = `*?[]{}\`

// HasWildcard reports whether text would mean something else as a pattern than as a path.
func HasWildcard(text string) bool { return strings.ContainsAny(text, `*?[{`) }

// IsPattern tells a pattern from a path. One that exists as written is a path, unless it has a **: a
// sandbox could make a directory of that name, and a pattern with ** matches it anyway.
func IsPattern(text string) bool {
	if !HasWildcard(text) {
		return false
	}
	_, err := os.Lstat(text)
	return err != nil || strings.Contains(text+"/", "/**/")
}

// Escape returns the pattern that matches just this path.
func Escape(path string) string {
	var pattern strings.Builder
	for _, c := range []byte(path) {
		if strings.IndexByte(special, c) >= 0 {
			pattern.WriteByte('\\')
		}
		pattern.WriteByte(c)
	}
	return pattern.String()
}
