package textfile

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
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

func TestDecodeJSON(t *testing.T) {
	var into struct{ Count int }
	for text, want := range map[string]string{
		"":                       "line 1: unexpected end",
		"{\n\n,}":                "line 3: invalid character",
		"{\n\"Count\": \"1\"\n}": "line 2: Count cannot be string",
		"[]":                     "line 1: the document cannot be array",
	} {
		if err := DecodeJSON([]byte(text), &into); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
	if err := DecodeJSON([]byte(`{"Count": 3}`), &into); err != nil || into.Count != 3 {
		t.Errorf("got %+v, %v", into, err)
	}
}
