package changes

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/lockrun/lockrun/internal/fstree"
)

const samplePlan = `{"version":1,"trees":[{"dir":"/d","steps":[{"path":"a/b","new":{"mode":33188},"link":{"bytes":"/w=="},"content":1}]}]}`

func TestBadPlansAreRefused(t *testing.T) {
	for _, test := range []struct{ from, to, want string }{
		{`"version":1,"trees":[`, `"version":2,"trees":[7,`, "format version 2"},
		{`a/b`, `a/../../b`, "does not stay in its tree"},
		{`{"bytes":"/w=="}`, `"/etc/passwd"`, "does not stay in its tree"},
		{`"/d"`, `"d"`, "not absolute"},
		{`33188`, `8630`, "a socket or a device"},
		{`]}]}`, ``, "unexpected EOF"},
	} {
		if _, err := readPlan(strings.NewReader(strings.Replace(samplePlan, test.from, test.to, 1))); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("with %s: got %v, want %q", test.to, err, test.want)
		}
	}
}

func FuzzReadPlan(f *testing.F) {
	f.Add(samplePlan)
	f.Fuzz(func(t *testing.T, text string) {
		p, _ := readPlan(strings.NewReader(text))
		for _, change := range p.changes() {
			if !filepath.IsLocal(change.Path) || strings.ContainsAny(change.String(), "\n\x1b") {
				t.Errorf("accepted %q", change.Path)
			}
		}
	})
}

func FuzzReadManifest(f *testing.F) {
	f.Add(`{"version":1,"began":1,"settled":2}` + "\n" + `{"path":"a/b","mode":33188}`)
	f.Fuzz(func(t *testing.T, text string) {
		m, err := readManifest(strings.NewReader(text))
		if err != nil {
			return
		}
		for dir := range m.dirs {
			for _, name := range m.names(dir) {
				if !filepath.IsLocal(fstree.Join(dir, name)) || strings.Contains(name, "/") {
					t.Errorf("accepted %q in %q", name, dir)
				}
			}
		}
	})
}
