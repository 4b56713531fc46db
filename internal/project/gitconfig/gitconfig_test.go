package gitconfig

import (
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// askGit runs git with a config as its only one.
func askGit(t *testing.T, dir, config string, args ...string) (output string, ok bool) {
	t.Helper()
	if _, err := exec.LookPath("git"); err != nil {
		t.Skip("git is not installed")
	}
	path := t.TempDir() + "/config"
	if err := os.WriteFile(path, []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	cmd := exec.Command("git", args...)
	cmd.Dir, cmd.Env = dir, []string{"GIT_CONFIG_NOSYSTEM=1", "GIT_CONFIG_GLOBAL=" + path}
	text, err := cmd.Output()
	return string(text), err == nil
}

func TestParseAgreesWithGit(t *testing.T) {
	headers := []string{"[Core]", `[a "B\"c\d"]`, "[a.B]", "; note", "", "\t# [no]"}
	pieces := []string{"x", "Y", " ", `"`, `" ;"`, "#", `\n`, `\t`, `\\`, `\"`, "\\\n", "=", "é"}
	random, compared := rand.New(rand.NewPCG(1, 2)), 0
	for range 100 {
		config := "[first]\n"
		for range 3 {
			config += headers[random.IntN(len(headers))] + []string{"\n", "\r\n", " "}[random.IntN(3)] + " Key-1 ="
			for range random.IntN(6) {
				config += pieces[random.IntN(len(pieces))]
			}
			config += "\n"
		}
		want, valid := askGit(t, "/", config, "config", "--global", "--list", "-z")
		if !valid {
			continue
		}
		var rewritten strings.Builder
		entries, parsed := Parse(config)
		for _, entry := range entries {
			rewritten.WriteString(entry.String())
		}
		if got, _ := askGit(t, "/", rewritten.String(), "config", "--global", "--list", "-z"); got != want || !parsed {
			t.Errorf("%q: got %q, want %q", config, got, want)
		}
		compared++
	}
	if compared < 30 {
		t.Errorf("git took only %d of the files", compared)
	}
}

func FuzzGitConfig(f *testing.F) {
	f.Add("[user]\r\n\tName = A \"b\\n[credential]\" ; c\nflag\n[a \"b\\\"\"] key = one\\\n two\n")
	f.Fuzz(func(t *testing.T, config string) {
		entries, _ := Parse(config)
		for _, entry := range entries {
			if again, valid := Parse(entry.String()); !valid || !slices.Equal(again, []Entry{entry}) {
				t.Fatalf("%q is written as %q", entry, again)
			}
		}
	})
}

func TestMovedConditionAgreesWithGit(t *testing.T) {
	top, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	included, home, moved := top+"/included", top+"/home", top+"/else[where]"
	if err := os.WriteFile(included, []byte("[a]\nb = c\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	repositories := []string{"/one", "/two/deep"}
	for _, name := range repositories {
		askGit(t, "/", "", "init", home+"/Work"+name)
		askGit(t, "/", "", "init", moved+name)
	}
	holds := func(dir string, conditions ...string) bool {
		var config strings.Builder
		for _, condition := range conditions {
			config.WriteString(Entry{"includeif", condition, "path", included}.String())
		}
		_, found := askGit(t, dir, config.String(), "config", "a.b")
		return found
	}
	for condition, want := range map[string][]string{
		"gitdir:~/Work/": repositories, "gitdir:~/work/": nil, "gitdir/i:~/wORK/": repositories, "gitdir:Work/": repositories,
		"gitdir:~/*/one/.git": {"/one"}, "gitdir:deep/": {"/two/deep"}, "gitdir:./Work/two/": {"/two/deep"}, "gitdir:~/[!W]ork/": nil,
	} {
		anchored := AnchorCondition(condition, home, home)
		for _, name := range repositories {
			before, after := holds(home+"/Work"+name, anchored), holds(moved+name, MoveCondition(anchored, home+"/Work", moved)...)
			if before != slices.Contains(want, name) || after != before {
				t.Errorf("%s for %s: %v in place, and %v once moved", condition, name, before, after)
			}
		}
	}
}

func TestMayHoldSecret(t *testing.T) {
	for want, commands := range map[bool][]string{
		false: {"git-lfs clean -- %f", "git-lfs filter-process", `"/usr/bin/python3" -m nbstripout`, "git-annex smudge --clean -- %f", "true", "tool %O %A %B"},
		true:  {"sed s/hunter/x/", "openssl enc -k hunter", "crypt --password hunter", "KEY=hunter crypt", "crypt a1b2c3", "up https://a:b@c", "zip -Phunter"},
	} {
		for _, command := range commands {
			if MayHoldSecret(command) != want {
				t.Errorf("MayHoldSecret(%q) = %v", command, !want)
			}
		}
	}
}
