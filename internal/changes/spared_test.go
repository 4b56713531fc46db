package changes

import (
	"strings"
	"testing"
)

const bindSocket = `python3 -c 'import socket; socket.socket(socket.AF_UNIX).bind("d/socket")'`

func TestManifestThatDoesNotListWhatItLeftOut(t *testing.T) {
	f := newCopy(t, project+"; "+bindSocket)
	f.run(f.top, `grep -q left_out manifest; sed -i '1s/,"left_out".*/}/' manifest`)
	f.inside(`mv d e`)
	f.wantList("D d/sub/y, D d/x, A e/sub/y, A e/x")
	f.apply()
	f.same("what is left", f.onHost(`ls d`), "socket\n")
}

func TestForceSparesAHiddenPathThatCameLater(t *testing.T) {
	inBothForms(t, project, func(f *fixture) {
		f.tree.Ignore = []string{"d/sub/hidden"}
		f.inside(`rm -r d; echo 1 > a`)
		f.onHost(`echo 2 > a`)
		id := f.applyIsKept().ID
		f.onHost(`echo secret > d/sub/hidden`)
		_, err := ApplyKept(id, true, nil)
		must(t, err)
		f.same("the host", f.onHost(`grep -r . a d`), "a:1\nd/sub/hidden:secret\n")
	})
}

func TestTreesThatOverlapAreNotHalfApplied(t *testing.T) {
	f := newCopy(t, project)
	inner := Tree{Lowers: []string{f.host + "/d"}, Upper: f.top + "/inner", Manifest: f.top + "/inner.manifest", Dir: "/q", Since: f.tree.Since}
	must(t, Copy(inner.Lowers[0], inner.Upper, inner.Manifest))
	f.inside(`mv d gone`)
	f.run(inner.Upper, `echo 2 > new`)
	before := f.onHost(survey)
	if _, err := Overwrite([]Tree{f.tree, inner}); err == nil || !strings.Contains(err.Error(), "through two --cow shares") {
		t.Errorf("got %v", err)
	}
	f.same("the host", f.onHost(survey), before)

	f.inside(`mv gone d; echo 1 > d/x`)
	_, err := Apply([]Tree{f.tree, inner})
	must(t, err)
	f.same("the host", f.onHost(`cat d/x d/new`), "1\n2\n")
}
