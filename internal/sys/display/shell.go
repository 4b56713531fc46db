package display

import (
	"fmt"
	"strings"
)

// QuoteShell returns a word that a shell reads as exactly this text, and that [Printable] leaves alone.
// Text with unprintable characters needs $'...', which is in POSIX since 2024.
func QuoteShell(text string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._-+:,@"
	switch {
	case text != "" && strings.Trim(text, plain) == "":
		return text
	case Printable(text) == text:
		// fish reads a backslash as an escape even between single quotes.
		return "'" + strings.NewReplacer(`'`, `'\''`, `\`, `'\\'`).Replace(text) + "'"
	}
	// Every special character is escaped, so a shell without $'...' gets a wrong name and nothing worse.
	var word strings.Builder
	for _, char := range []byte(text) {
		if strings.IndexByte(plain, char) >= 0 {
			word.WriteByte(char)
		} else {
			fmt.Fprintf(&word, `\%03o`, char)
		}
	}
	return "$'" + word.String() + "'"
}
