package display

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

const hostile = "é\x1b[2J\n\r\x7f\u009b\u202e\u2028\U000e0001\xff\"\\"

func isPrintable(text string) bool {
	return utf8.ValidString(text) && !strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsGraphic(r) })
}

func FuzzPrintable(f *testing.F) {
	f.Add(hostile)
	f.Add("naïve \"日本\" \\")
	f.Fuzz(func(t *testing.T, text string) {
		if got := Printable(text); !isPrintable(got) || isPrintable(text) != (got == text) {
			t.Fatalf("got %q", got)
		}
	})
}

func FuzzPrintableJSON(f *testing.F) {
	f.Add(hostile)
	f.Fuzz(func(t *testing.T, text string) {
		text = strings.ToValidUTF8(text, "")
		encoded, _ := json.Marshal(text)
		encoded = PrintableJSON(encoded)
		var got string
		if err := json.Unmarshal(encoded, &got); err != nil || got != text || !isPrintable(string(encoded)) {
			t.Fatalf("%q was read as %q, %v", encoded, got, err)
		}
	})
}

func TestListPaths(t *testing.T) {
	long := strings.Repeat("x", 100)
	for want, paths := range map[string][]string{
		`a b, "c\nd"`:       {"a b", "c\nd"},
		long + "..." + long: {strings.Repeat(long, 4)},
		"a, b, c, d, e, f, g, h, i, j, and 2 more": strings.Split("abcdefghijkl", ""),
	} {
		if got := ListPaths(paths); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
