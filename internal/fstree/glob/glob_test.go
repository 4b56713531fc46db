package glob

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/bmatcuk/doublestar/v4"
)

func TestMatches(t *testing.T) {
	for _, test := range []struct {
		pattern, path string
		isDir, want   bool
	}{
		{"/p/**/.env", "/p/.env", false, true},
		{"/p/**/.env", "/p/a/b/.env", true, true},
		{"/p/**/.env", "/q/.env", false, false},
		{"/p/*", "/p/.hidden", false, true},
		{"/p/*", "/p/a/b", false, false},
		{"/p/**/.env/", "/p/.env", false, false},
		{"/p/**/.env/", "/p/.env", true, true},
		{"/p/d/**", "/p/d", true, true},
		{"/p/{a,b/{c,d}}", "/p/b/d", false, true},
		{"/p/[{]a,b[}]", "/p/{a,b}", false, true},
		{"/p/x[0-9]y", "/p/x5y", false, true},
		{Escape("/p/[a]{b,c}*\\") + "/?", "/p/[a]{b,c}*\\/é", false, true},
		{"/p/*.key", "/p/caf\xe9.key", false, true},
	} {
		set, err := Compile(test.pattern)
		if err != nil || set.Matches(test.path, test.isDir) != test.want || test.want && !set.MayMatchName(filepath.Base(test.path)) {
			t.Errorf("%+v: %v", test, err)
		}
	}
	for _, pattern := range []string{"/[a", "/{a", "/a\\", "/" + strings.Repeat("{a,b}", 40)} {
		if _, err := Compile(pattern); err == nil || !strings.Contains(err.Error(), pattern) {
			t.Errorf("%s: got %v", pattern, err)
		}
	}
}

// The shortcuts of a Set must not change what a pattern without braces matches.
func FuzzSet(f *testing.F) {
	f.Add("a/**/[b-d]?e*", "a/x/cxe")
	f.Add("{a,b}/\\*", "a/*")
	f.Fuzz(func(t *testing.T, pattern, path string) {
		pattern, path = "/"+pattern, filepath.Clean("/"+path)
		if len(pattern)+len(path) > 60 {
			return
		}
		set, err := Compile(pattern)
		if err != nil {
			return
		}
		got := set.Matches(path, false)
		if got && !set.MayMatchName(filepath.Base(path)) {
			t.Errorf("a scan would pass over %q, which %q matches", path, pattern)
		}
		isPlain := filepath.Clean(pattern) == pattern && !strings.ContainsAny(pattern, "{[\\") && !strings.Contains(filepath.Base(pattern), "**") && strings.ToValidUTF8(pattern, "") == pattern
		if isPlain && path != "/" && got != doublestar.MatchUnvalidated(pattern, path) {
			t.Errorf("%q on %q: got %v", pattern, path, got)
		}
	})
}

func TestScansFollowRandomEdits(t *testing.T) {
	top, random := t.TempDir(), rand.New(rand.NewPCG(1, 2))
	scanner := Scanner{Wanted: func(name string, _ uint8) bool { return name == "0" }}
	randomPath := func() string {
		path := top
		for range 1 + random.IntN(4) {
			path += fmt.Sprint("/", random.IntN(3))
		}
		return path
	}
	for range 300 {
		switch path := randomPath(); random.IntN(6) {
		case 0:
			_ = os.RemoveAll(path)
		case 1:
			_ = os.Rename(path, randomPath())
		case 2:
			_ = os.Symlink("/nowhere", path)
		default:
			_ = os.MkdirAll(path, 0o755)
		}
		var got, want []string
		scanner.Expire()
		for _, entry := range scanner.Scan(Base{Dir: top, Depth: AnyDepth}) {
			got = append(got, entry.Path)
		}
		_ = filepath.WalkDir(top, func(path string, entry fs.DirEntry, _ error) error {
			if path != top && entry.Name() == "0" {
				want = append(want, path)
			}
			return nil
		})
		if slices.Sort(got); !slices.Equal(got, want) {
			t.Fatalf("got %q, want %q", got, want)
		}
	}
}

func TestOnlyChangedDirectoriesAreListedAgain(t *testing.T) {
	top := t.TempDir()
	_ = os.MkdirAll(top+"/a/b", 0o755)
	_ = os.MkdirAll(top+"/c/d", 0o755)
	var seen []string
	w := walk{settled: 1 << 62, wanted: func(name string, _ uint8) bool {
		seen = append(seen, strings.Clone(name))
		return true
	}}
	var root directory
	w.visit(&root, -1, top, 0, AnyDepth, make([]byte, bufferSize))
	for before := root.subdirs[0].subdirs[0].version; root.subdirs[0].subdirs[0].version == before; { // until the clock has ticked
		_ = os.Remove(top + "/a/b/new")
		_ = os.WriteFile(top+"/a/b/new", nil, 0o644)
		seen = nil
		w.visit(&root, -1, top, 0, AnyDepth, make([]byte, bufferSize))
	}
	if !slices.Equal(seen, []string{"new"}) {
		t.Errorf("the second scan read %q", seen)
	}
}
