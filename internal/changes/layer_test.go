package changes

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
)

func (f *fixture) layer(whole bool) (headers map[string]*tar.Header, names string) {
	f.t.Helper()
	var archive bytes.Buffer
	must(f.t, WriteLayer(&archive, f.tree, whole))
	must(f.t, os.WriteFile(f.top+"/layer.tar", archive.Bytes(), 0o644))
	headers = map[string]*tar.Header{}
	for reader := tar.NewReader(&archive); ; {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return headers, strings.TrimSpace(names)
		}
		must(f.t, err)
		headers[header.Name], names = header, names+" "+header.Name
	}
}

// newStack has two lowers, of which the top one deletes b and makes d again.
func newStack(t *testing.T) *fixture {
	f := newOverlay(t, project+`; mkdir keep; echo k > keep/k`)
	f.inside(`rm -r b d; mkdir d; echo z > d/z; echo A > a`)
	f.run(f.top, `mv upper middle; mkdir upper`)
	f.tree.Lowers, f.tree.Dir = []string{f.top + "/middle", f.host}, "/"
	return f
}

func TestSeveralLowers(t *testing.T) {
	f := newStack(t)
	f.tree.Ignore = []string{"etc/hosts", "proc"}
	want := f.inside(`echo b > b; echo A > a; rm -r d link keep; mkdir keep; echo n > keep/n; ln keep/n keep/o; ` + survey)
	f.inside(`mkdir etc proc; touch etc/hosts`)
	f.wantList("A b, D d/z, D keep/k, A keep/n, A keep/o, D link")
	if patch := f.patch(); !strings.Contains(patch, "--- a/d/z\n+++ /dev/null\n@@ -1,1 +0,0 @@\n-z\n") {
		t.Errorf("the patch is\n%s", patch)
	}
	_, names := f.layer(false)
	f.same("the layer", names, "a b .wh.d keep/ keep/.wh..wh..opq keep/n keep/o .wh.link")
	f.layer(true)
	f.same("the whole tree", f.run(f.top, `mkdir out; cd out; tar xpf ../layer.tar; test keep/n -ef keep/o; `+survey), want)
}

func TestLayerOfACopy(t *testing.T) {
	f := newCopy(t, project)
	want := f.inside(`rm -r d; echo n > n; ` + survey)
	if headers, names := f.layer(false); headers[".wh.d"] == nil || headers["n"] == nil {
		t.Errorf("the layer holds %s", names)
	}
	f.layer(true)
	f.same("the whole tree", f.run(f.top, `mkdir out; cd out; tar xpf ../layer.tar; `+survey), want)
}

func TestLayerKeepsOwnersAndCapabilities(t *testing.T) {
	const netRaw = "\x01\x00\x00\x02\x00\x20\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"
	f := newOverlay(t, project)
	f.inside(fmt.Sprintf(`chmod 4711 a; chmod 0 b; python3 -c 'import os; os.setxattr("a", "security.capability", bytes.fromhex("%x")); os.setxattr("a", "user.note", b"n")'`, netRaw))
	owner := 0
	if os.Geteuid() == 0 {
		owner = 1234
		must(t, os.Chown(f.tree.Upper+"/b", owner, owner))
	}
	headers, _ := f.layer(false)
	a, b := headers["a"], headers["b"]
	f.same("the headers", fmt.Sprintf("%o %d %q, %o %d:%d", a.Mode, a.Uid, a.PAXRecords, b.Mode, b.Uid, b.Gid),
		fmt.Sprintf("4711 0 %q, 0 %d:%[2]d", map[string]string{"SCHILY.xattr.security.capability": netRaw, "SCHILY.xattr.user.note": "n"}, owner))
}

func TestLayerRefusals(t *testing.T) {
	for script, want := range map[string]string{`touch d/.wh.x`: "d/.wh.x: a layer cannot hold", `truncate -s 1T huge`: "huge: the holes"} {
		f := newOverlay(t, project)
		f.inside(script)
		if err := WriteLayer(io.Discard, f.tree, false); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", script, err, want)
		}
	}
}
