package reference

import (
	"strings"
	"testing"
)

var digest = "sha256:" + strings.Repeat("ab", 32)

func TestParse(t *testing.T) {
	for _, test := range []struct{ text, full, short string }{
		{"python:3.12-slim", "docker.io/library/python:3.12-slim", "python:3.12-slim"},
		{"x", "docker.io/library/x:latest", "x:latest"},
		{"index.docker.io/library/x", "docker.io/library/x:latest", "x:latest"},
		{"team/app_1:V_2", "docker.io/team/app_1:V_2", "team/app_1:V_2"},
		{"localhost/x", "localhost/x:latest", "localhost/x:latest"},
		{"localhost:5000", "docker.io/library/localhost:5000", "localhost:5000"},
		{"Registry.Example:5000/a/b", "registry.example:5000/a/b:latest", "registry.example:5000/a/b:latest"},
		{"[::1]:5000/x:1", "[::1]:5000/x:1", "[::1]:5000/x:1"},
		{"x:1@" + digest, "docker.io/library/x@" + digest, "x@" + digest},
	} {
		if got, err := Parse(test.text); err != nil || got.String() != test.full || got.Short() != test.short {
			t.Errorf("%s: got %s and %s (%v)", test.text, got, got.Short(), err)
		}
	}
	for _, text := range []string{
		"", "Python", "x:", "x:-1", "a//b", "../x", "a/../b", "./x", "/x", "x@sha256:12", "https://a.b/x", "a.b:http/x", "a.b:99999/x",
		"user:secret@a.b/x", "x y", "x\n", "a.b/x?y", strings.Repeat("x", 300), "x:" + strings.Repeat("1", 129),
	} {
		if got, err := Parse(text); err == nil {
			t.Errorf("%q was read as %s", text, got)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, text := range []string{"x", "docker.io/a.b/c", "[::1]:1/a/b:c@" + digest} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		first, err := Parse(text)
		if err != nil {
			return
		}
		for _, form := range []string{first.String(), first.Short()} {
			if again, err := Parse(form); again != first || strings.ContainsAny(form, " ?#%\x1b") {
				t.Errorf("%q is written %q, which reads as %+v (%v)", text, form, again, err)
			}
		}
	})
}
