package glob

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bmatcuk/doublestar/v4"
	"golang.org/x/sys/unix"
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

func TestTheCacheIsCheckedAgainstTheTree(t *testing.T) {
	top, cache := t.TempDir(), t.TempDir()
	for i := range minCachedListings {
		_ = os.MkdirAll(fmt.Sprint(top, "/", i, "/x"), 0o755)
	}
	if fd, _ := unix.Open(top, unix.O_PATH, 0); !keepsTimes(fd) || unix.Close(fd) != nil {
		t.Skip("directories on this filesystem are always listed")
	}
	time.Sleep(clockSlack + time.Second)
	scan := func(key string, wantFound, wantRead int) {
		t.Helper()
		var read atomic.Int32
		scanner := Scanner{CacheDir: cache, CacheKey: key, Wanted: func(name string, _ uint8) bool {
			read.Add(1)
			return name == "x"
		}}
		if found := len(scanner.Scan(Base{Dir: top, Depth: AnyDepth})); found != wantFound || int(read.Load()) != wantRead {
			t.Errorf("found %d and read %d, want %d and %d", found, read.Load(), wantFound, wantRead)
		}
	}
	const count = minCachedListings
	scan("x", count, 2*count)
	scan("x", count, 0)
	_ = os.WriteFile(top+"/7/x/x", nil, 0o644)
	scan("x", count+1, 1)
	files, _ := filepath.Glob(cache + "/*")
	_ = os.Truncate(files[0], 100)
	scan("x", count+1, 2*count+1)
	scan("other", count+1, 2*count+1)
}
