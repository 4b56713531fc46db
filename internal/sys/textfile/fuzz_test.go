package textfile

import (
	"encoding/binary"
	"encoding/json"
	"strings"
	"testing"
	"unicode"
	"unicode/utf16"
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

func FuzzNameInJSON(f *testing.F) {
	f.Add(hostile)
	f.Add(strings.ToValidUTF8(hostile, ""))
	f.Add(`{"bytes": 1}`)
	f.Fuzz(func(t *testing.T, text string) {
		var got Name
		_ = DecodeJSON([]byte(text), &got)
		encoded, _ := json.Marshal(Name(text))
		encoded = PrintableJSON(encoded)
		if err := DecodeJSON(encoded, &got); err != nil || string(got) != text || !isPrintable(string(encoded)) {
			t.Fatalf("%q was read as %q, %v", encoded, got, err)
		}
	})
}

func FuzzDecode(f *testing.F) {
	f.Add("a = '😀'")
	f.Add("\xff\xfea")
	f.Fuzz(func(t *testing.T, text string) {
		Decode([]byte(text))
		text = strings.ToValidUTF8(text, "")
		for _, order := range []binary.ByteOrder{binary.LittleEndian, binary.BigEndian} {
			saved, _ := binary.Append(nil, order, utf16.Encode([]rune("\ufeff"+text)))
			if got := string(Decode(saved)); got != text {
				t.Fatalf("got %q", got)
			}
		}
	})
}
