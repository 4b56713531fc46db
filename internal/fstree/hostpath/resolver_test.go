package hostpath

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestResolveAgreesWithTheKernel(t *testing.T) {
	top := t.TempDir()
	err := errors.Join(os.MkdirAll(top+"/a/b", 0o755), os.WriteFile(top+"/a/b/file", nil, 0o644))
	for link, target := range map[string]string{"relative": "a/b", "absolute": top + "/relative", "a/up": "../absolute/..", "loop": "loop", "dangling": "nowhere"} {
		err = errors.Join(err, os.Symlink(target, top+"/"+link))
	}
	if err != nil {
		t.Fatal(err)
	}
	for path := range strings.FieldsSeq("a/./b//file relative/file absolute/file relative/.. a/up/b loop dangling a/b/file/more") {
		var r Resolver
		got, _, err := r.Resolve(top + "/" + path)
		if want, wantErr := filepath.EvalSymlinks(top + "/" + path); got != want || (err == nil) != (wantErr == nil) {
			t.Errorf("%s: got %q, %v; want %q, %v", path, got, err, want, wantErr)
		}
	}
}
