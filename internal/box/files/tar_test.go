package files

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/test/testbed"
)

func file(name string) *tar.Header { return &tar.Header{Name: name, Mode: 0o644, Size: 3} }

func directoryEntry(name string, mode int64) *tar.Header {
	return &tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: mode}
}

func link(kind byte, name, target string) *tar.Header {
	return &tar.Header{Typeflag: kind, Name: name, Linkname: target}
}

// tarOf returns a stream that, like a pipe, cannot be rewound.
func tarOf(t testing.TB, entries ...*tar.Header) *bytes.Buffer {
	t.Helper()
	var out bytes.Buffer
	writer := tar.NewWriter(&out)
	for _, entry := range entries {
		must(t, writer.WriteHeader(entry))
		_, err := writer.Write(bytes.Repeat([]byte("x"), int(entry.Size)))
		must(t, err)
	}
	must(t, writer.Close())
	return &out
}

// fillTree makes some of every kind of entry that is copied.
func fillTree(t testing.TB, top string) {
	t.Helper()
	for i := range lookupBatch + 5 {
		testbed.WriteFile(t, fmt.Sprint(top, "/many/", i), fmt.Sprint(i), 0o644)
	}
	testbed.WriteFile(t, top+"/large", strings.Repeat("0123456", batchBytes/3), 0o600)
	testbed.WriteFile(t, top+"/"+strings.Repeat("long", 60)+"/\xff \n", "", 0o444)
	script := testbed.WriteFile(t, top+"/bin/script", "#!/bin/sh\n", 0o755)
	must(t, errors.Join(
		os.Truncate(testbed.WriteFile(t, top+"/sparse", "head", 0o644), 3<<20),
		os.Link(script, top+"/many/hard"), os.Symlink("/usr/bin/python3", top+"/bin/python"), os.Symlink("..", top+"/up"),
		unix.Mkfifo(top+"/fifo", 0o640), os.Mkdir(top+"/empty", 0o500),
		os.Chtimes(top+"/bin", time.Time{}, time.Unix(1e9, 123456789)),
	))
}

func TestExportThenImport(t *testing.T) {
	f := newFixture(t)
	fillTree(t, f.box+"/tree")
	want := testbed.ReadTree(t, f.box+"/tree", false)
	var plain, zipped bytes.Buffer
	zipper := gzip.NewWriter(&zipped)
	must(t, errors.Join(f.Export("tree", nil, io.MultiWriter(&plain, zipper)), zipper.Close()))

	for name, in := range map[string]io.Reader{"seekable": bytes.NewReader(plain.Bytes()), "gzip/piped": &zipped} {
		must(t, f.Import(name, false, in))
		testbed.ReadTree(t, f.box+"/"+name, false).MustEqual(t, name, want)
	}
	other := newFixture(t, asNobody, onlyBoxWritable)
	must(t, errors.Join(other.Import("", false, bytes.NewReader(plain.Bytes())), other.Import("", false, bytes.NewReader(plain.Bytes()))))
	other.wantNames(other.box+"/bin", "python script")

	unpack := exec.Command("tar", "-xp", "--delay-directory-restore", "-C", f.host)
	unpack.Stdin = &plain
	if outcome := testbed.Run(t, unpack); outcome.Code != 0 {
		t.Fatal(outcome)
	}
	testbed.ReadTree(t, f.host, false).MustEqual(t, "unpacked by tar", want)
	must(t, f.Import("by-tar", false, strings.NewReader(testbed.Run(t, exec.Command("tar", "-cS", "--format=posix", "-C", f.host, ".")).Stdout)))
	testbed.ReadTree(t, f.box+"/by-tar", false).MustEqual(t, "packed by tar", want)
}

func TestBadTarChangesNothing(t *testing.T) {
	f := newFixture(t)
	f.room = 1 << 20
	for message, bad := range map[string][]*tar.Header{
		"../host/x: the entry points outside":    {file("../host/x")},
		f.host + "/x: the entry points outside":  {file(f.host + "/x")},
		`a/../../\x1b: the entry points`:         {file("a/../../\x1b")},
		"out/x: the entry could point outside":   {link(tar.TypeSymlink, "out", f.host), file("out/x")},
		"d: the tar has this both":               {file("d/x"), link(tar.TypeSymlink, "d", f.host)},
		"hard: the hard link points outside":     {link(tar.TypeLink, "hard", "../host/x")},
		"target, other, is not an earlier file":  {link(tar.TypeLink, "hard", "other")},
		"null: a device cannot be made":          {{Typeflag: tar.TypeChar, Name: "null", Devmajor: 1, Devminor: 3}},
		"the tree is too large or too deep":      {file(strings.Repeat("a/", 40_000) + "x")},
		"large: no space left in the box":        {{Name: "large", Size: 1 << 20}},
		".: the tar has this both as a director": {link(tar.TypeSymlink, ".", f.host)},
	} {
		f.wantError(f.Import("new", false, tarOf(t, append([]*tar.Header{file("first")}, bad...)...)), message)
	}
	whole := tarOf(t, file("a"), file("b")).String()
	for input, message := range map[string]string{
		"": "empty", whole[:514]: "cut short", whole[:1024]: "cut short", whole[:1100]: "cut short",
		strings.Repeat("text", 200): "not a tar", "\x28\xb5\x2f\xfd": "zstd",
	} {
		f.wantError(f.Import("new", false, strings.NewReader(input)), message)
	}
	f.wantNames(f.box, "")
	f.wantNames(f.host, "")
}

func TestImportWritesThroughNoLinkAndMakesNoSetuid(t *testing.T) {
	f := newFixture(t)
	kept := testbed.WriteFile(t, f.host+"/kept", "kept", 0o644)
	must(t, errors.Join(os.Symlink(f.host, f.box+"/dir"), os.Symlink(kept, f.box+"/file")))
	f.wantError(f.Import("", false, tarOf(t, file("dir/x"))), "dir/x: a link is in the way")
	must(t, f.Import("", false, tarOf(t, &tar.Header{Name: "file", Mode: 0o6755}, directoryEntry("group", 0o3777))))
	f.wantMode(f.box+"/file", 0o755)
	f.wantMode(f.box+"/group", 0o1777)
	f.wantError(f.Import("", false, tarOf(t, file("group"))), "group: is a directory")
	f.wantNames(f.box, "dir file group")
	f.wantNames(f.host, "kept")
	f.wantFile(kept, "kept")
}

func TestImportKeepsNoLongHeaders(t *testing.T) {
	var entries []*tar.Header
	for i := range 32 {
		entries = append(entries, &tar.Header{Name: fmt.Sprint("é", i), PAXRecords: map[string]string{"comment": strings.Repeat("x", 1<<19)}})
	}
	archive := tarOf(t, entries...).Bytes()
	var names []string
	kept := testbed.HeapKeptBy(func() {
		must(t, readArchive(bytes.NewReader(archive), math.MaxInt64, nil, func(entry *tar.Header, _ io.Reader) error {
			names = append(names, entry.Name)
			return nil
		}))
	})
	if kept > 4<<20 || len(names) != len(entries) {
		t.Errorf("%d names of a tar of %d bytes keep %d", len(names), len(archive), kept)
	}
	runtime.KeepAlive(archive)
}

func TestExportRefusesEndlessHoles(t *testing.T) {
	f := newFixture(t)
	must(t, os.Truncate(testbed.WriteFile(t, f.host+"/tree/sparse", "head", 0o644), 1<<20))
	var out bytes.Buffer
	if must(t, f.Export(f.host+"/tree", nil, &out)); out.Len() < 1<<20 || !bytes.Contains(out.Bytes(), []byte("head\x00")) {
		t.Errorf("a small sparse file gave a tar of %d bytes, or lost its data", out.Len())
	}
	must(t, os.Truncate(f.host+"/tree/sparse", 5<<30))
	f.wantError(f.Export(f.host+"/tree", nil, io.Discard), "holes")
}

func FuzzArchive(f *testing.F) {
	f.Add(tarOf(f, directoryEntry("d", 0o755), file("d/a"), link(tar.TypeLink, "b", "d/a"), link(tar.TypeSymlink, "c", "/")).Bytes())
	f.Add(tarOf(f, file(strings.Repeat("long/", 60)+"é")).Bytes())
	f.Fuzz(func(t *testing.T, input []byte) {
		var links []string
		_ = readArchive(bytes.NewReader(input), math.MaxInt32, nil, func(entry *tar.Header, _ io.Reader) error {
			if !filepath.IsLocal(entry.Name) || entry.Typeflag == tar.TypeLink && !filepath.IsLocal(entry.Linkname) {
				t.Errorf("accepted %+v", entry)
			}
			for _, name := range links {
				if strings.HasPrefix(entry.Name, name+"/") {
					t.Errorf("accepted %q beneath a link", entry.Name)
				}
			}
			if entry.Typeflag == tar.TypeSymlink {
				links = append(links, entry.Name)
			}
			return nil
		})
	})
}

// BenchmarkTree moves 10,000 files of 4 KiB in 1,000 directories.
func BenchmarkTree(b *testing.B) {
	var entries []*tar.Header
	for i := range 10000 {
		entries = append(entries, &tar.Header{Name: fmt.Sprint(i/10, "/", i), Mode: 0o644, Size: 4096})
	}
	f, archive, count := newFixture(b), tarOf(b, entries...).Bytes(), 0
	must(b, f.Import("tree", false, bytes.NewReader(archive)))
	for _, operation := range []struct {
		name string
		run  func(fresh string) error
	}{
		{"import", func(fresh string) error { return f.Import(fresh, false, bytes.NewReader(archive)) }},
		{"export", func(string) error { return f.Export("tree", nil, io.Discard) }},
		{"copy", func(fresh string) error { return f.CopyOut("tree", f.host+"/"+fresh) }},
	} {
		b.Run(operation.name, func(b *testing.B) {
			for ; b.Loop(); count++ {
				must(b, operation.run(fmt.Sprint(count)))
			}
		})
	}
}
