package fstree

import (
	"errors"
	"io"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/test/testbed"
)

func TestFileIsReplacedWholeOrNotAtAll(t *testing.T) {
	dir := userDir(t)
	path, errFill := dir+"/file", errors.New("fill failed")
	want := func(content string) {
		t.Helper()
		if entries, _ := os.ReadDir(dir); len(entries) != 1 || testbed.ReadFile(t, path) != content {
			t.Errorf("the directory holds %v, and the file %q, want %q alone", entries, testbed.ReadFile(t, path), content)
		}
	}
	for _, options := range []WriteOptions{{Mode: 0o600}, {Mode: 0o600, Durability: SyncAll, Draft: dir + "/draft"}} {
		leaveDraft := func() {
			if options.Draft != "" {
				testbed.WriteFile(t, options.Draft, "left by a kill", 0o600)
			}
		}
		stream := func(result error) error {
			return StreamFileAt(unix.AT_FDCWD, path, options, func(out io.Writer) error {
				_, err := io.WriteString(out, "new")
				return errors.Join(err, result)
			})
		}
		leaveDraft()
		must(t, WriteFile(path, []byte("old"), options))
		want("old")
		wantError(t, "a failed fill", stream(errFill), errFill)
		want("old")
		leaveDraft()
		must(t, stream(nil))
		want("new")
		wantError(t, "a failed rename", WriteFile(dir+"/.", nil, options), unix.EBUSY)
		want("new")
	}
}
