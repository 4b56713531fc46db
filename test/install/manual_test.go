package install_test

import (
	"maps"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

// completer returns what a shell offers at the end of each line.
type completer func(t *testing.T, prefix string, lines []string) [][]string

// offers runs a script that prints a line of offers for each of its arguments.
func offers(t *testing.T, prefix string, lines []string, shell ...string) (each [][]string) {
	need(t, shell[0])
	home := testbed.TempDir(t)
	cmd := exec.Command(shell[0], append(shell[1:], lines...)...)
	cmd.Dir, cmd.Env = home, []string{"PATH=" + prefix + "/bin:/usr/bin:/bin", "SHARE=" + prefix + "/share", "HOME=" + home, "LOCKRUN_HOME=" + home}
	outcome := testbed.Run(t, cmd)
	for line := range strings.Lines(outcome.Stdout) {
		each = append(each, strings.Fields(line))
	}
	if outcome.Stderr != "" || len(each) != len(lines) {
		t.Fatal(outcome)
	}
	return each
}

func inBash(t *testing.T, prefix string, lines []string) [][]string {
	return offers(t, prefix, lines, "bash", "-c", `source "$SHARE/bash-completion/completions/lockrun"
		for line; do
			read -ra COMP_WORDS <<<"$line"
			[[ $line != *' ' ]] || COMP_WORDS+=('')
			COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
			_lockrun
			echo " ${COMPREPLY[*]}"
		done`, "bash")
}

func inFish(t *testing.T, prefix string, lines []string) [][]string {
	return offers(t, prefix, lines, "fish", "--no-config", "-c", `source $SHARE/fish/vendor_completions.d/lockrun.fish
		for line in $argv
			echo '' (complete -C $line | string split -f 1 \t)
		end`)
}

// zsh completes only at a terminal.
func inZsh(t *testing.T, prefix string, lines []string) (each [][]string) {
	need(t, "zsh")
	home, term := testbed.TempDir(t), testbed.NewTerminal(t)
	testbed.WriteFile(t, home+"/.zshrc", `fpath=(`+prefix+`/share/zsh/site-functions $fpath)
		autoload compinit && compinit -uD
		zle -C offer complete-word offer && bindkey '^I' offer && PS1='ready> '
		offer() { _main_complete; compstate[insert]=all; compstate[list]= }
		show() { print -r -- "<<$BUFFER>>"; BUFFER= }; zle -N show && bindkey '^M' show`, 0o644)
	cmd := exec.Command("zsh", "--no-globalrcs")
	cmd.Dir, cmd.Env = home, []string{"PATH=" + prefix + "/bin:/usr/bin:/bin", "HOME=" + home, "LOCKRUN_HOME=" + home, "TERM=dumb"}
	term.Start(cmd)
	term.Expect("ready> ")
	for _, line := range lines {
		term.Type(line + "\t\r")
		term.Expect("<<" + line[:strings.LastIndex(line, " ")])
		each = append(each, strings.Fields(term.Expect(">>")))
	}
	return each
}

func eachShell(t *testing.T, test func(t *testing.T, complete func(lines []string) [][]string)) {
	prefix := installed(t)
	for name, shell := range map[string]completer{"bash": inBash, "fish": inFish, "zsh": inZsh} {
		t.Run(name, func(t *testing.T) {
			test(t, func(lines []string) [][]string { return shell(t, prefix, lines) })
		})
	}
}

func TestCompletions(t *testing.T) {
	t.Parallel()
	cases := [][2]string{
		{"lockrun --me", "--memory"},
		{"lockrun -w . --isolation ", "auto landlock namespaces"},
		{"lockrun ch", "changes check"},
		{"lockrun box sn", "snapshot"},
		{"lockrun box create one --idl", "--idle-timeout"},
		{"lockrun --root /tmp delete --f", "--force"},
		{"lockrun -t 5 -- lockru", "lockrun lockrun-mcp"},
	}
	var lines []string
	for _, test := range cases {
		lines = append(lines, test[0])
	}
	eachShell(t, func(t *testing.T, complete func([]string) [][]string) {
		for i, offered := range complete(lines) {
			if slices.Sort(offered); strings.Join(slices.Compact(offered), " ") != cases[i][1] {
				t.Errorf("%q: offered %q, want %s", lines[i], offered, cases[i][1])
			}
		}
	})
}

func TestManualPageRendersWithoutWarnings(t *testing.T) {
	t.Parallel()
	need(t, "groff")
	outcome := testbed.Run(t, exec.Command("groff", "-man", "-ww", "-Tascii", "-P-cbou", installed(t)+"/share/man/man1/lockrun.1"))
	if outcome.Stderr != "" || !strings.Contains(outcome.Stdout, "-m, --memory SIZE") {
		t.Error(outcome)
	}
}

func TestMCPManualPageHasTheServersOwnOptions(t *testing.T) {
	t.Parallel()
	need(t, "groff")
	prefix := installed(t)
	page := testbed.Run(t, exec.Command("groff", "-man", "-ww", "-Tascii", "-P-cbou", prefix+"/share/man/man1/lockrun-mcp.1"))
	if page.Stderr != "" {
		t.Error(page)
	}
	shared := output(t, prefix+"/bin/lockrun", "box", "create", "--help")
	for _, flag := range regexp.MustCompile(`--[a-z-]+`).FindAllString(output(t, prefix+"/bin/lockrun-mcp", "--help"), -1) {
		if !strings.Contains(shared, flag) && !strings.Contains(page.Stdout, flag) {
			t.Error("the manual lacks", flag)
		}
	}
}

// helped returns a command, and each one beneath it, with the verbs and flags that its help names.
func helped(t *testing.T, command string, found map[string][]string) map[string][]string {
	help := func(args string) (string, bool) {
		outcome := testbed.Run(t, testbed.Lockrun(t, strings.Fields(args)[1:]...))
		return outcome.Stdout, outcome.Code == 0
	}
	text, _ := help(command + " --help")
	if command == "lockrun" {
		runtime, _ := help("lockrun help")
		text += runtime
	}
	flag := regexp.MustCompile(`(?:  |[,|] |\[)(--?[a-zA-Z][a-z0-9-]*)`)
	found[command] = nil
	for line := range strings.Lines(text) {
		if start := strings.TrimSpace(line); strings.HasPrefix(start, "-") || command != "lockrun" && strings.HasPrefix(start, command+" [") {
			for _, match := range flag.FindAllStringSubmatch(line, -1) {
				found[command] = append(found[command], match[1])
			}
		}
	}
	if command != "lockrun" && !slices.Contains([]string{"box", "image", "changes"}, strings.TrimPrefix(command, "lockrun ")) {
		return found
	}
	// The layouts differ, so any word of the help that has a help of its own is a verb. An alias has another's.
	words := regexp.MustCompile(`[a-z]+`).FindAllString(text, -1)
	slices.Sort(words)
	for _, word := range slices.Compact(words) {
		if own, ok := help(command + " " + word + " --help"); ok && word != "help" && strings.Contains(own, command+" "+word) {
			found[command] = append(found[command], word)
			helped(t, command+" "+word, found)
		}
	}
	return found
}

func TestEverythingInTheHelpIsCompletedAndInTheManual(t *testing.T) {
	t.Parallel()
	named := helped(t, "lockrun", map[string][]string{})
	if !slices.Contains(named["lockrun image pull"], "--platform") || !slices.Contains(named["lockrun"], "--memory") {
		t.Fatalf("the help was misread: %q", named)
	}
	commands, lines := slices.Sorted(maps.Keys(named)), []string{}
	for _, command := range commands {
		lines = append(lines, command+" ", command+" -")
	}
	prefix := installed(t)
	manual := strings.NewReplacer(`\-`, "-", `\&`, "").Replace(testbed.ReadFile(t, prefix+"/share/man/man1/lockrun.1"))
	// All three shells get the same rows, and TestCompletions shows that each reads them.
	offered := inBash(t, prefix, lines)
	for i, command := range commands {
		section := regexp.MustCompile(`(?s)\n\.SS ` + command + `\s.*?\n\.S[SH] `).FindString(manual)
		for _, word := range named[command] {
			inManual := strings.Contains(manual, ".SS "+command+" "+word) || word[0] == '-' && strings.Contains(section, " "+word)
			if !inManual || !slices.Contains(slices.Concat(offered[2*i], offered[2*i+1]), word) {
				t.Errorf("the manual or the completions lack %s %s", command, word)
			}
		}
	}
}
