// Package prompt makes an interactive shell's prompt show that the shell is in a sandbox.
//
// A shell's start-up files often replace the PS1 of the environment. So each shell also gets a hook
// that runs after those files, and puts the label back in front of whatever they chose.
package prompt

import (
	"path/filepath"
	"slices"
	"strings"
)

// Label begins the prompt of a single run.
const Label = "(lockrun)"

// BoxLabel begins the prompt in a box. No character of a box's name means anything to a shell.
func BoxLabel(name string) string { return "(lockrun:" + name + ")" }

// InteractiveShell returns the name of the shell that a command line starts with no script to run, or "".
func InteractiveShell(args []string) string {
	if len(args) == 0 || slices.ContainsFunc(args[1:], func(arg string) bool { return !strings.HasPrefix(arg, "-") }) {
		return ""
	}
	switch name := filepath.Base(args[0]); name {
	case "bash", "zsh", "sh", "dash", "ash", "ksh", "mksh":
		return name
	}
	return ""
}

// IsChosen reports whether the values of --env set a prompt, which lockrun then leaves alone.
func IsChosen(env []string) bool {
	return slices.ContainsFunc(env, func(variable string) bool { return variable == "PS1" || strings.HasPrefix(variable, "PS1=") })
}

// relabel returns a command that puts the label in front of PS1, unless it is there.
func relabel(label string) string {
	return `case ${PS1-} in *'` + label + `'*) ;; *) PS1="` + label + ` ${PS1-}" ;; esac`
}

// Variables returns those that give a shell the prompt. Bash's hook is among them, also for an sh that is bash.
func Variables(shell, label string) []string {
	if shell == "zsh" {
		return []string{"PS1=" + label + " %~ %# "}
	}
	// Another shell could not read the escapes in a prompt from bash's start-up files, so bash does not pass it on.
	return []string{"PS1=" + label + ` $PWD \$ `, "PROMPT_COMMAND=export -n PS1; " + relabel(label)}
}

// StartupFile is the hook of a shell that takes none from a variable.
type StartupFile struct {
	Name, Content string
	// Variable leads the shell to Path, which is the file or its directory.
	Variable, Path string
}

// StartupFileOf returns a shell's hook, with relative paths. It reports false for bash, which needs no file.
func StartupFileOf(shell, label string) (StartupFile, bool) {
	if shell == "zsh" { // with this file, zsh also does not offer to configure the empty HOME
		return StartupFile{Name: "zsh/.zshenv", Variable: "ZDOTDIR", Path: "zsh", Content: `unset ZDOTDIR
[[ ! -r ~/.zshenv ]] || source ~/.zshenv
lockrun_prompt() { ` + relabel(label) + ` }
precmd_functions+=(lockrun_prompt)
`}, true
	}
	return StartupFile{Name: "shrc", Variable: "ENV", Path: "shrc", Content: relabel(label) + "\n"}, shell != "bash"
}
