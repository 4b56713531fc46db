package fstree

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/test/testbed"
)

func TestBothViewsOfAnOverlayAgree(t *testing.T) {
	dir := userDir(t)
	for _, path := range strings.Fields(`0/merged/a 0/opaque/a 0/x/a 0/file 0/cut/a 1/cut 1/merged/b 1/file/hidden
		2/merged/a 2/merged/c 2/opaque/hidden 2/x/b 2/deleted/hidden 2/cut/hidden`) {
		testbed.WriteFile(t, dir+"/"+path, "", 0o644)
	}
	setXattr(t, dir+"/0/x", opaqueXattr, "x")
	must(t, errors.Join(MarkOpaque(unix.AT_FDCWD, dir+"/0/opaque"), MakeWhiteout(unix.AT_FDCWD, dir+"/1/deleted")))

	var shown []string
	var walk func(o Overlay, layers []string, path string)
	walk = func(o Overlay, layers []string, path string) {
		names, err := o.Names()
		must(t, err)
		for _, name := range MergeNames(names, []string{"hidden"}) {
			e, layer, err := o.Lstat(name)
			byPath, merged, pathErr := LookupInLayers(layers, path+"/"+name)
			must(t, errors.Join(err, pathErr))
			if e.ID() != byPath.ID() || e.Exists() != (len(merged) > 0) {
				t.Errorf("%s/%s is %+v by descriptor, and %+v in %q by path", path, name, e, byPath, merged)
			}
			if e.IsDir() {
				child, err := o.Enter(name)
				must(t, err)
				walk(child, merged, path+"/"+name)
				child.Close()
			} else if e.Exists() {
				shown = append(shown, "012"[layer:layer+1]+path+"/"+name)
			}
		}
	}
	layers := []string{dir + "/0", dir + "/1", dir + "/2"}
	walk(Overlay{openDir(t, layers[0], Options{}), openDir(t, layers[1], Options{}), openDir(t, layers[2], Options{})}, layers, "")
	if want := strings.Fields("0/cut/a 0/file 0/merged/a 1/merged/b 2/merged/c 0/opaque/a 0/x/a 2/x/b"); !slices.Equal(shown, want) {
		t.Errorf("the overlay shows %q, want %q", shown, want)
	}
	if lstat(t, os.DevNull).IsWhiteout() {
		t.Error("a real device counts as a whiteout")
	}
}
