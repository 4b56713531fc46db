// Package display makes untrusted text safe to show to a person.
package display

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// Printable returns text with Go's escapes for newlines, control characters and invisible characters.
// Use it on any text from a sandbox, an image or a tar before showing that to a person.
func Printable(text string) string {
	var safe strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if char := text[:size]; unicode.IsGraphic(r) && utf8.ValidString(char) {
			safe.WriteString(char)
		} else {
			safe.WriteString(strings.Trim(strconv.Quote(char), `"`))
		}
		text = text[size:]
	}
	return safe.String()
}

// PrintableJSON returns the same JSON value, with \u escapes for the control characters that
// encoding/json leaves in strings, such as U+009B, which begins a terminal's escape sequence.
func PrintableJSON(encoded []byte) []byte {
	safe := make([]byte, 0, len(encoded))
	for _, r := range string(encoded) {
		if r <= '~' || unicode.IsGraphic(r) {
			safe = utf8.AppendRune(safe, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			safe = fmt.Appendf(safe, `\u%04x`, unit)
		}
	}
	return safe
}
