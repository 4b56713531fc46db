package policy

import (
	"os"
	"slices"
	"strings"
	"testing"
)

func TestReadEnvFile(t *testing.T) {
	path := t.TempDir() + "/env"
	for text, want := range map[string]string{
		"A=1\nB\n":                             "",
		"\ufeffA=1\r\n # note\r\n\r\n\tB \r\n": "",
		"\xff\xfeA\x00=\x001\x00\n\x00B\x00":   "",
		"A\x00=\x001\x00":                      "UTF-16",
		"A=1\rB":                               "carriage return",
		"# x\nexport A=secret":                 `line 2: want NAME=VALUE, without "export"`,
		"A = secret":                           "line 1",
		"A\u00a0=secret":                       "line 1",
		"=secret":                              "line 1",
	} {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		got, err := ReadEnvFile(path)
		if want == "" && (err != nil || !slices.Equal(got, []string{"A=1", "B"})) ||
			want != "" && (err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret")) {
			t.Errorf("%q: got %q, %v", text, got, err)
		}
	}
}
