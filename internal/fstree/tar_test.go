package fstree

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/test/testbed"
)

func TestTarOfEachType(t *testing.T) {
	dir := userDir(t)
	testbed.WriteFile(t, dir+"/a", "text", 0o644)
	must(t, errors.Join(os.Link(dir+"/a", dir+"/b"), os.Mkdir(dir+"/d", 0o700), unix.Mkfifo(dir+"/f", 0o600), os.Symlink("a", dir+"/l")))
	var archive bytes.Buffer
	w, links := NewTarWriter(&archive), HardLinks{}
	for _, name := range []string{"a", "b", "d", "f", "l"} {
		e := lstat(t, dir+"/"+name)
		if header := TarHeader(name, e); !links.Link(header, e) && e.IsRegular() {
			must(t, w.WriteFile(header, openFile(t, dir+"/"+name)))
		} else {
			must(t, w.WriteHeader(header))
		}
	}
	must(t, w.Close())
	got, reader := "", tar.NewReader(&archive)
	for header, err := reader.Next(); err == nil; header, err = reader.Next() {
		content, _ := io.ReadAll(reader)
		got += fmt.Sprintf("%s %c %s%s;", header.Name, header.Typeflag, header.Linkname, content)
	}
	if want := "a 0 text;b 1 a;d/ 5 ;f 6 ;l 2 a;"; got != want {
		t.Errorf("the tar holds %q, want %q", got, want)
	}

	for size, want := range map[int64]error{5: ErrShrank, 1 << 40: ErrTooManyHoles} {
		wantError(t, "a short file", NewTarWriter(io.Discard).WriteFile(&tar.Header{Name: "a", Size: size}, openFile(t, dir+"/a")), want)
	}
}

func TestOnlyPortableXattrsComeOutOfATar(t *testing.T) {
	const netRaw = "\x01\x00\x00\x02\x00\x20\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"
	header := &tar.Header{}
	Xattrs{
		"user.note": "n", CapabilityXattr: "\x01\x00\x00\x03" + netRaw[4:] + "\x00\x00\x00\x71",
		opaqueXattr: "y", "trusted.overlay.redirect": "/", "security.selinux": "label",
	}.AddToTar(header)
	if got, want := XattrsInTar(header), (Xattrs{"user.note": "n", CapabilityXattr: netRaw}); !maps.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
