package gitguard

import (
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/lockrun/lockrun/internal/fstree/glob"
	"github.com/lockrun/lockrun/internal/project"
)

// A setting that git reads and lockrun's parser does not would survive, so git itself is the judge here.
func TestGitFindsNoProgramInAnyConfigAfterUndo(t *testing.T) {
	pieces := []string{
		"[core]", "[core]\n", "[CORE]\n", "[user]\n", `[core "x"]`, "[core \"pager\x00\"]", "[filter.a \"b\"]\n", "[user \"\\\"]\"]",
		"pager = planted", "pager = planted\n", "\tPager=planted\n", "clean = planted\n", "name = a", "name = \"", "name", "x = planted\n",
		"\n", "\n", "\r\n", "\r", "\\\n", "\\\r\n", "\\", "\"", "#", ";", " ", "\x00", "\v", "\ufeff", "]", "[",
	}
	top, random, planted := project.Resolve(t.TempDir()), rand.New(rand.NewPCG(3, 4)), 0
	if output, err := exec.Command("git", "init", "-q", "--template=", top).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	runsProgram := func() bool {
		output, _ := exec.Command("git", "config", "--file", top+"/.git/config", "--null", "--get-regexp", `^(core\.pager|filter\..*\.clean)$`).Output()
		return len(output) > 0
	}
	for range 300 {
		guard := New(project.Repo{Top: top})
		_ = os.Remove(top + "/.git/config")
		if _, _, err := guard.Begin(&glob.Scanner{Wanted: guard.IsOfInterest}, nil); err != nil {
			t.Fatal(err)
		}
		var text strings.Builder
		text.WriteString(pieces[random.IntN(7)])
		for range 1 + random.IntN(6) {
			text.WriteString(pieces[random.IntN(len(pieces))])
		}
		if err := os.WriteFile(top+"/.git/config", []byte(text.String()), 0o644); err != nil {
			t.Fatal(err)
		}
		if !runsProgram() {
			continue
		}
		planted++
		if reports, err := guard.Undo(); err != nil || len(reports) == 0 || runsProgram() {
			after, _ := os.ReadFile(top + "/.git/config")
			t.Errorf("%q became %q, with %v and %v", text.String(), after, reports, err)
		}
	}
	if planted < 15 {
		t.Errorf("only %d texts set a program", planted)
	}
}
