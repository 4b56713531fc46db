package textfile

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"
)

func fileWith(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestReadDecodes(t *testing.T) {
	for name, content := range map[string]string{
		"UTF-8":           "aé😀",
		"UTF-8 with mark": "\ufeffaé😀",
		"UTF-16LE":        "\xff\xfea\x00\xe9\x00\x3d\xd8\x00\xde",
		"UTF-16BE":        "\xfe\xff\x00a\x00\xe9\xd8\x3d\xde\x00",
	} {
		if got, err := Read(fileWith(t, content), int64(len(content))); string(got) != "aé😀" || err != nil {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

func TestReadErrorsNameThePath(t *testing.T) {
	large := fileWith(t, strings.Repeat("x", 1025))
	dir := filepath.Dir(large)
	for path, want := range map[string]string{
		large:            " is larger than the limit of 1 KiB",
		"/dev/zero":      " is larger than the limit of 1 KiB",
		dir:              ": is a directory",
		dir + "/missing": ": no such file or directory",
	} {
		if _, err := Read(path, 1024); err == nil || err.Error() != path+want {
			t.Errorf("got %v, want %s%s", err, path, want)
		}
	}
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
