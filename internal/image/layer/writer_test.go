package layer

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/test/testbed"
)

// tarsOf reads layers with " | " between them and ", " between their entries.
func tarsOf(t testing.TB, layers string) (tars [][]byte) {
	for layer := range strings.SplitSeq(layers, " | ") {
		tars = append(tars, testbed.Layer(t, strings.Split(layer, ", ")...))
	}
	return tars
}

func TestLayersStackedAndFlattened(t *testing.T) {
	enterMountNamespace(t)
	for _, test := range []struct{ name, layers, want string }{
		{"whiteouts", "a/, a/a, a/b, b/, b/a | a/.wh.a, .wh.b", "a/, a/b"},
		{"a whiteout of nothing", "a | b/, b/.wh.a, .wh.c", "a, b/"},
		{"opaque", "a/a, a/b/c | a/.wh..wh..opq, a/c", "a/, a/c"},
		{"opaque, marked last", "a/a, a/b/c | a/b/a, a/.wh.a, a/.wh..wh..opq", "a/, a/b/, a/b/a"},
		{"an opaque root", "a/a, b, c/a | a/b, .wh..wh..opq, c/", "a/, a/b, c/"},
		{"removed and made again", "a/a | .wh.a, a/, a/b", "a/, a/b"},
		{"a whiteout spares its own layer", "a/a, b | a/b, b text=new, .wh.a, .wh.b", "a/, a/b, b text=new"},
		{"a file over a directory, and back", "a/a | a | a/, a/b", "a/, a/b"},
		{"whiteouts beneath what is now a file", "a/a | a, a/.wh.a", "a"},
		{"parents left out", "./ mode=750, a/ mode=1777 owner=5:6 xattr:user.k=v, a/b/ mode=2700 | a/b/c",
			"/ mode=750, a/ mode=1777 owner=5:6 xattr:user.k, a/b/ mode=2700, a/b/c"},
		{"a parent after its child", "a/a, a/ mode=500 owner=1:2", "a/ mode=500 owner=1:2, a/a"},
		{"beneath a lower link", "a/b/ mode=700, b symlink=a/b, c symlink=/a | b/a, c/c", "a/, a/b/ mode=700, a/b/a, a/c, b symlink=a/b, c symlink=/a"},
		{"a whiteout beneath a link", "a/a, b symlink=a | b/.wh.a", "a/, b symlink=a"},
		{"a directory over a link", "a/a, b symlink=a | b/, b/b", "a/, a/a, b/, b/b"},
		{"a link to a lower file", "a/a text=x mode=4750 owner=3:4 " + testbed.NetRaw + " | b link=a/a",
			"a/, a/a text=x mode=4750 owner=3:4 xattr:security.capability, b text=x mode=4750 owner=3:4 xattr:security.capability"},
		{"a link's first name replaced", "a text=old, b link=a, a text=new", "a text=new, b text=old"},
		{"a link to itself", "a text=x, a link=a", "a text=x"},
		{"devices", "a, c | a type=3, b type=4, b/../d link=b, c type=6", "c type=p"},
		{"overlayfs's attributes", "a/a | a/ xattr:user.overlay.opaque=y xattr:trusted.overlay.opaque=y, b/ xattr:user.overlay.redirect=/a", "a/, a/a, b/"},
		{"absolute names", "/a/a, /b link=/a/a", "a/, a/a, b"},
		{"AUFS's records", ".wh..wh.plnk/, .wh..wh.plnk/1.2, .wh..wh.aufs, a", "a"},
	} {
		tars, flat := tarsOf(t, test.layers), t.TempDir()+"/flat"
		stack, err := unpackStacked(t.TempDir(), tars)
		if err = errors.Join(err, unpack(flat, nil, tars...)); err != nil {
			t.Errorf("%s: %v", test.name, err)
			continue
		}
		for how, entries := range map[string][]string{"stacked": mounted(t, stack), "flattened": list(t, flat, false)} {
			if got := strings.Join(entries, ", "); got != test.want {
				t.Errorf("%s, %s:\n got %s\nwant %s", test.name, how, got, test.want)
			}
		}
	}
}

func TestTimesAndLinksAreKept(t *testing.T) {
	enterMountNamespace(t)
	stack, err := unpackStacked(t.TempDir(), tarsOf(t, "./, a/, a/a text=x | a/b link=a/a, a/c symlink=a"))
	testbed.Must(t, err)
	if got := strings.Join(list(t, stack[0], true), ", "); got != "a/, a/a text=x, a/b text=x, a/c symlink=a" {
		t.Errorf("the top layer has %s", got)
	}
	for path, want := range map[string]uint64{stack[0] + "/a/b": 2, stack[1] + "/a/a": 1} {
		var stat unix.Stat_t
		if err := unix.Stat(path, &stat); err != nil || uint64(stat.Nlink) != want { //nolint:unconvert // it is narrower on arm64
			t.Errorf("%s has %d links, want %d (%v)", path, stat.Nlink, want, err)
		}
	}
}

// randomLayer has its whiteouts first, as the specification advises.
func randomLayer(random *rand.Rand) (entries []string) {
	path := func(depth int) (dir, name string) {
		for range random.IntN(depth) {
			dir += string(rune('a'+random.IntN(3))) + "/"
		}
		return dir, string(rune('a' + random.IntN(3)))
	}
	for range random.IntN(3) {
		dir, name := path(3)
		entries = append(entries, dir+[]string{".wh." + name, ".wh." + name, fstree.TarOpaqueMarker}[random.IntN(3)])
	}
	for range 1 + random.IntN(5) {
		dir, name := path(3)
		otherDir, other := path(2)
		owner := fmt.Sprintf(" mode=%o owner=%d:7", random.IntN(0o10000), random.IntN(9))
		kinds := []string{"/" + owner, "/" + owner, "/" + owner, fmt.Sprint(" text=", random.Uint32(), owner), " text=x",
			" symlink=" + otherDir + other, " symlink=/" + otherDir + other, " link=" + otherDir + other, " type=3"}
		entries = append(entries, dir+name+kinds[random.IntN(len(kinds))])
	}
	return entries
}

func TestRandomLayersMountAsTheyFlatten(t *testing.T) {
	enterMountNamespace(t)
	for seed := range uint64(30) {
		random, base := rand.New(rand.NewPCG(seed, 0)), t.TempDir()
		var stack Stack
		var tars [][]byte
		var story []string
		for i := range 16 {
			entries := randomLayer(random)
			tar, dir := testbed.Layer(t, entries...), fmt.Sprint(base, "/", i)
			if unpack(dir, stack, tar) == nil { // many put a file beneath a file, or link to nothing
				stack, tars, story = slices.Insert(stack, 0, dir), append(tars, tar), append(story, strings.Join(entries, ", "))
			}
		}
		if err := unpack(base+"/flat", nil, tars...); err != nil || len(tars) == 0 {
			t.Fatalf("seed %d: %v\n%s", seed, err, strings.Join(story, "\n"))
		}
		if stacked, flat := mounted(t, stack), list(t, base+"/flat", false); !slices.Equal(stacked, flat) {
			t.Fatalf("seed %d:\n%s\n  stacked %q\nflattened %q", seed, strings.Join(story, "\n"), stacked, flat)
		}
	}
}

func TestBadEntriesAreRefusedByName(t *testing.T) {
	for layers, want := range map[string]string{
		"../x":                          `entry "../x": it points outside the root`,
		"a/../../x":                     `entry "a/../../x": it points outside the root`,
		"/../x":                         `entry "/../x": it points outside the root`,
		"a link=../x":                   `entry "a": its target "../x": it points outside the root`,
		"a symlink=.., a/x":             `entry "a/x": it points outside the root`,
		"a symlink=.. | a/.wh.x":        `entry "a/.wh.x": it points outside the root`,
		"a symlink=.., b link=a/x":      `entry "b": its target "a/x": it points outside the root`,
		"a link=/etc/passwd":            `its target "/etc/passwd": no such file`,
		"a/, b link=a":                  `its target "a": is a directory`,
		"a symlink=b, b symlink=a, a/x": `entry "a/x": too many levels of symbolic links`,
		"a, a/x":                        `entry "a/x": not a directory`,
		"a/.wh...":                      `entry "a/.wh...": it is a whiteout of no file`,
		". symlink=/":                   `the root must be a directory`,
		"a owner=4294967295:0":          `out of range`,
		"a type=Z":                      `its type 'Z' is unknown`,
		"\x1b[2J/../../x":               `entry "\x1b[2J/../../x"`,
		strings.Repeat("a/", 40_000):    `too large or too deep`,

		"a text=" + strings.Repeat("x", testLimit+1): `entry "a": it is past the size limit of 1MiB`,
	} {
		base := t.TempDir()
		testbed.WriteFile(t, base+"/x", "kept", 0o644)
		if err := unpack(base+"/top", nil, tarsOf(t, layers)...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.100q: got %v, want %s", layers, err, want)
		}
		if testbed.ReadFile(t, base+"/x") != "kept" {
			t.Errorf("%.100q changed a file outside", layers)
		}
	}
}

// Through a link, a short name in the tar is a long path in memory.
func TestNamesCountAtTheirResolvedLength(t *testing.T) {
	w, err := NewWriter(t.TempDir()+"/top", nil)
	testbed.Must(t, err)
	defer w.Close()
	long := strings.Repeat("d", 250)
	entries := []string{long + "/", "s symlink=" + long}
	for i := range 100 {
		entries = append(entries, fmt.Sprint("s/", i, "/"))
	}
	if testbed.Must(t, w.Apply(bytes.NewReader(testbed.Layer(t, entries...)), testLimit)); int(w.budget.Paths) < 100*len(long) {
		t.Errorf("the names count as %d bytes", w.budget.Paths)
	}
}

func TestAbsoluteLinksStayInside(t *testing.T) {
	outside, top := t.TempDir(), t.TempDir()+"/top"
	testbed.Must(t, unpack(top, nil, testbed.Layer(t, "a symlink="+outside, "a/x text=inside")))
	if entries, _ := os.ReadDir(outside); len(entries) > 0 || testbed.ReadFile(t, top+outside+"/x") != "inside" {
		t.Errorf("the link was followed outside: %v", entries)
	}
}

func TestReadAhead(t *testing.T) {
	content := bytes.Repeat([]byte("0123456"), chunkSize)
	ahead := ReadAhead(io.MultiReader(iotest.HalfReader(bytes.NewReader(content)), iotest.ErrReader(unix.EIO)))
	defer ahead.Stop()
	if got, err := io.ReadAll(ahead); !bytes.Equal(got, content) || !errors.Is(err, unix.EIO) {
		t.Errorf("got %d bytes and %v, want %d and EIO", len(got), err, len(content))
	}
}

func FuzzLayer(f *testing.F) {
	lower := testbed.Layer(f, "a/", "a/a text=x", "b symlink=a", "c symlink=../outside")
	for _, tar := range tarsOf(f, "b/.wh.a, d link=a/a | .wh..wh..opq, a/b/ mode=0 | c/x | d symlink=/, d/e type=6") {
		f.Add(tar)
	}
	f.Fuzz(func(t *testing.T, tar []byte) {
		if os.Geteuid() != 0 {
			t.Skip("needs root, to remove directories of any mode")
		}
		base := t.TempDir()
		testbed.WriteFile(t, base+"/outside/x", "kept", 0o644)
		testbed.Must(t, unpack(base+"/lower", nil, lower))
		around := func() string { return fmt.Sprint(list(t, base+"/outside", true), list(t, base+"/lower", true)) }
		before := around()
		_ = unpack(base+"/top", Stack{base + "/lower"}, tar)
		_ = unpack(base+"/flat", nil, lower, tar)
		if entries, _ := os.ReadDir(base); around() != before || len(entries) != 4 {
			t.Errorf("something outside the layer changed: %v, %s", entries, around())
		}
	})
}
