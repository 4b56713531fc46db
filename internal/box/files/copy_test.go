package files

import (
	"errors"
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/test/testbed"
)

func TestCopyKeepsATree(t *testing.T) {
	f := newFixture(t)
	fillTree(t, f.host+"/tree")
	must(t, errors.Join(f.CopyIn(f.host+"/tree", "in"), f.CopyOut("in", f.host+"/out")))
	testbed.ReadTree(t, f.host+"/out", true).MustEqual(t, "in and out", testbed.ReadTree(t, f.host+"/tree", true))
}

func TestCopyFollowsDockersRules(t *testing.T) {
	for _, test := range []struct{ from, to, made, failure string }{
		{from: "file", to: "new", made: "new"},
		{from: "file", to: "new/", failure: "no such directory"},
		{from: "file", to: "no/new", failure: "no such file"},
		{from: "file", to: "old", made: "old"},
		{from: "file", to: "there", made: "there/file"},
		{from: "file/", to: "new", failure: "not a directory"},
		{from: "dir", to: "new", made: "new/inner"},
		{from: "dir", to: "new/", made: "new/inner"},
		{from: "dir/.", to: "new", made: "new/inner"},
		{from: "dir", to: "no/new", failure: "no such file"},
		{from: "dir", to: "old", failure: "onto a file"},
		{from: "dir", to: "there", made: "there/dir/inner"},
		{from: "dir/", to: "there/.", made: "there/dir/inner"},
		{from: "dir/.", to: "there", made: "there/inner"},
		{from: "dir/..", to: "there", made: "there/dir/inner"},
		{from: "link/", to: "there", made: "there/link/inner"},
		{from: "link", to: "there", made: "there/link/inner"},
	} {
		for _, inwards := range []bool{true, false} {
			t.Run(fmt.Sprint(test.from, " to ", test.to, " ", inwards), func(t *testing.T) {
				f := newFixture(t)
				from, to, copyIt := f.host+"/", f.box+"/", f.CopyIn
				if !inwards {
					from, to, copyIt = to, from, f.CopyOut
				}
				testbed.WriteFile(t, from+"file", "new", 0o644)
				testbed.WriteFile(t, from+"dir/inner", "new", 0o644)
				testbed.WriteFile(t, to+"old", "old", 0o644)
				must(t, errors.Join(os.Symlink(from+"dir", from+"link"), os.Mkdir(to+"there", 0o755)))
				if err := copyIt(from+test.from, to+test.to); test.failure != "" {
					f.wantError(err, test.failure)
					f.wantNames(to, "old there")
				} else {
					must(t, err)
					f.wantFile(to+test.made, "new")
				}
				if _, err := os.Readlink(to + "there/link"); (err == nil) != (test.from == "link" || test.from == "dir/..") {
					t.Errorf("a link is copied as one unless it ends in a slash: %v", err)
				}
			})
		}
	}
}

func TestCopyOutStaysInItsDestination(t *testing.T) {
	f := newFixture(t)
	kept := testbed.WriteFile(t, f.host+"/private/kept", "kept", 0o600)
	must(t, errors.Join(os.Mkdir(f.box+"/first", 0o755), os.Symlink("../private", f.box+"/first/dir"), os.Symlink(kept, f.box+"/first/file")))
	testbed.WriteFile(t, f.box+"/second/dir/kept", "harm", 0o644)
	must(t, unix.Chmod(testbed.WriteFile(t, f.box+"/second/file", "harm", 0o755), 0o6755))

	must(t, f.CopyOut("first", f.host+"/out"))
	f.wantError(f.CopyOut("second/file", f.host+"/out/file"), "the destination is a link")
	f.wantError(f.CopyOut("second/dir/.", f.host+"/out/dir"), "the destination is a link")
	f.wantError(f.CopyOut("second/.", f.host+"/out"), "out/dir: a link is in the way")
	f.wantFile(kept, "kept")
	f.wantMode(f.host+"/out/file", 0o755)
}

func TestCopyKeepsHoles(t *testing.T) {
	f := newFixture(t)
	f.room = 1 << 20
	must(t, os.Truncate(testbed.WriteFile(t, f.host+"/sparse", "head", 0o644), 1<<40))
	must(t, errors.Join(f.CopyIn(f.host+"/sparse", "."), f.CopyOut("sparse", f.host+"/back")))
	var stat unix.Stat_t
	if must(t, unix.Stat(f.host+"/back", &stat)); stat.Size != 1<<40 || stat.Blocks > 2048 {
		t.Errorf("%d bytes in %d blocks", stat.Size, stat.Blocks)
	}
}

func TestCopyIntoItsOwnSourceEnds(t *testing.T) {
	f := newFixture(t)
	testbed.WriteFile(t, f.box+"/dir/file", "x", 0o644)
	must(t, f.CopyOut(".", f.box+"/dir/copy"))
	f.wantNames(f.box+"/dir/copy/dir", "file")
}
