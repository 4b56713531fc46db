package view

import (
	"os"
	"regexp"
	"testing"
)

func FuzzGitIdentity(f *testing.F) {
	f.Add("[user]\r\n\tName = A\nemail=a@b\nsigningkey = secret\n[credential]\nname = secret\n")
	home, onlyIdentity := f.TempDir(), regexp.MustCompile(`^(\[user\]\n(\t(?i:name|email)[^\n]*\n)+)?$`)
	f.Fuzz(func(t *testing.T, config string) {
		if err := os.WriteFile(home+"/.gitconfig", []byte(config), 0o644); err != nil {
			t.Fatal(err)
		}
		if got := GitIdentity(func(string) string { return home }); !onlyIdentity.MatchString(got) {
			t.Fatalf("got %q", got)
		}
	})
}
