package view

import (
	"github.com/lockrun/lockrun/internal/sandbox/prompt"
	"github.com/lockrun/lockrun/internal/sys/stdio"
)

// PromptingShell returns the name of the shell that is to get lockrun's prompt, if a single run's command is one.
func PromptingShell(command, askedVariables []string) string {
	if shell := prompt.InteractiveShell(command); shell != "" && !prompt.IsChosen(askedVariables) && stdio.IsTerminal(0) {
		return shell
	}
	return ""
}

// addPrompt adds the start-up file that keeps the label in a shell's prompt.
func (b *builder) addPrompt() {
	shell := PromptingShell(b.caller.Command, b.policy.Env)
	if shell == "" {
		return
	}
	if file, needed := prompt.StartupFileOf(shell, prompt.Label); needed {
		b.addSettingsFile(file.Name, file.Content)
		b.addSettingsVariable(file.Variable, file.Path)
	}
}
