package box

import (
	"os"
	"slices"
	"strings"

	"github.com/lockrun/lockrun/internal/sandbox/isolation"
	"github.com/lockrun/lockrun/internal/sandbox/prompt"
	"github.com/lockrun/lockrun/internal/sandbox/result"
	"github.com/lockrun/lockrun/internal/sys/stdio"
)

// Shell runs an interactive shell on a terminal: bash if the box has it, and otherwise sh.
func (b *Box) Shell(o Options) (result.Result, error) {
	o.Input, o.Terminal, o.Env = true, true, b.terminalVariables("bash", o.Env)
	return b.Exec([]string{"/bin/sh", "-c", "command -v bash >/dev/null && exec bash; exec /bin/sh"}, o)
}

// WithTerminalVariables returns the values of --env for a command that gets a pty. If the caller is at a terminal, they
// describe that one, and not the one at which the box was created. An interactive shell's prompt then names the box.
func (b *Box) WithTerminalVariables(args, asked []string) []string {
	if !stdio.IsTerminal(0) {
		return asked
	}
	return b.terminalVariables(prompt.InteractiveShell(args), asked)
}

// terminalVariables leaves alone what the box's own --env sets. shell is "" for any other program.
func (b *Box) terminalVariables(shell string, asked []string) []string {
	_, p, _ := b.dir.Read() // the command itself reports a box that is gone
	var added []string
	for _, variable := range os.Environ() {
		if isolation.DescribesTerminal(variableName(variable)) {
			added = append(added, variable)
		}
	}
	if shell != "" && !prompt.IsChosen(slices.Concat(p.Env, asked)) {
		added = append(added, prompt.Variables(shell, prompt.BoxLabel(b.Name))...)
	}
	added = slices.DeleteFunc(added, func(variable string) bool {
		return slices.ContainsFunc(p.Env, func(own string) bool { return variableName(own) == variableName(variable) })
	})
	return append(added, asked...)
}

func variableName(variable string) string {
	name, _, _ := strings.Cut(variable, "=")
	return name
}
