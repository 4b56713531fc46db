package isolation

import (
	"slices"
	"strings"

	"github.com/lockrun/lockrun/internal/engine"
	"github.com/lockrun/lockrun/internal/sandbox/prompt"
	"github.com/lockrun/lockrun/internal/sandbox/view"
)

// CallerVariable reads the environment of whoever asked for the sandbox.
func (s *Setup) CallerVariable(name string) string { return engine.LookupEnv(s.CallerEnv, name) }

// IsPassedOn reports whether a command can get the caller's value of a variable without --env.
func IsPassedOn(name string) bool { return isAlwaysPassedOn(name) || namesProgram(name) }

func isAlwaysPassedOn(name string) bool {
	return strings.HasPrefix(name, "LC_") || name == "LANG" || name == "LANGUAGE" || name == "TZ" || DescribesTerminal(name)
}

// DescribesTerminal reports whether a variable says what the caller's terminal can show, or whether colours are wanted.
func DescribesTerminal(name string) bool {
	return slices.Contains([]string{"TERM", "COLORTERM", "COLORFGBG", "NO_COLOR", "FORCE_COLOR", "CLICOLOR", "CLICOLOR_FORCE"}, name)
}

// Environment returns the command's, in which a later value wins. own are the variables that the
// isolation sets, and settings those that lead to its copies of the caller's settings.
func (s *Setup) Environment(own, settings []string) []string {
	env := append([]string{"PATH=" + engine.DefaultPath, "HOME=" + s.View.Home}, s.User.Variables()...)
	for _, variable := range s.CallerEnv {
		if name, _, _ := strings.Cut(variable, "="); name == "PATH" && s.Root == nil || isAlwaysPassedOn(name) {
			env = append(env, variable)
		}
	}
	var ofImage []string
	if s.Root != nil {
		for _, variable := range s.Root.Config.Env {
			if strings.Index(variable, "=") > 0 {
				ofImage = append(ofImage, variable)
			}
		}
		if s.Policy.User != "" { // the image's values would name its own user
			ofImage = append(ofImage, s.User.Variables()...)
		}
	}
	asked := slices.DeleteFunc(ResolveVariables(s.Policy.Env, s.CallerEnv), func(variable string) bool {
		// The caller's path of a certificate bundle would replace that of the copy, and lead nowhere.
		name, value, _ := strings.Cut(variable, "=")
		return view.IsCAVariable(name) && value == s.CallerVariable(name) && engine.LookupEnv(settings, name) != "" && !s.View.Shows(value)
	})
	if shell := view.PromptingShell(s.Args, s.Policy.Env); shell != "" {
		own = slices.Concat(own, prompt.Variables(shell, prompt.Label))
	}
	rest := slices.Concat(ofImage, s.View.Driver.Env, own, s.View.ToolchainEnv, settings, asked)
	return slices.Concat(env, s.editorAndPager(engine.LookupEnv(slices.Concat(env, rest), "PATH")), rest)
}

// ResolveVariables gives each bare name among the values of --env the value that it has in env, or drops it.
func ResolveVariables(asked, env []string) (resolved []string) {
	for _, variable := range asked {
		if strings.Contains(variable, "=") {
			resolved = append(resolved, variable)
		} else if i := slices.IndexFunc(env, func(v string) bool { return strings.HasPrefix(v, variable+"=") }); i >= 0 {
			resolved = append(resolved, env[i])
		}
	}
	return resolved
}
