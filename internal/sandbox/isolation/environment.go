package isolation

import (
	"slices"
	"strings"

	"github.com/lockrun/lockrun/internal/engine"
	"github.com/lockrun/lockrun/internal/sandbox/view"
)

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// CallerVariable reads the environment of whoever asked for the sandbox.
func (s *Setup) CallerVariable(name string) string { return engine.LookupEnv(s.CallerEnv, name) }

// IsPassedOn reports whether every command gets the caller's value of a variable.
func IsPassedOn(name string) bool {
	return strings.HasPrefix(name, "LC_") || slices.Contains([]string{"LANG", "LANGUAGE", "TZ", "TERM"}, name)
}

// Environment returns the command's, in which a later value wins. own are the variables that the
// isolation sets, and settings those that lead to its copies of the caller's settings.
func (s *Setup) Environment(own, settings []string) []string {
	env := []string{"PATH=" + defaultPath, "HOME=" + s.View.Home}
	for _, variable := range s.CallerEnv {
		if name, _, _ := strings.Cut(variable, "="); name == "PATH" && s.Root == nil || IsPassedOn(name) {
			env = append(env, variable)
		}
	}
	if s.Root != nil {
		for _, variable := range s.Root.Config.Env {
			if strings.Index(variable, "=") > 0 {
				env = append(env, variable)
			}
		}
	}
	asked := slices.DeleteFunc(ResolveVariables(s.Policy.Env, s.CallerEnv), func(variable string) bool {
		// The caller's path of a certificate bundle would replace that of the copy, and lead nowhere.
		name, value, _ := strings.Cut(variable, "=")
		return view.IsCAVariable(name) && value == s.CallerVariable(name) && engine.LookupEnv(settings, name) != "" && !s.View.Shows(value)
	})
	return slices.Concat(env, own, s.View.ToolchainEnv, settings, asked)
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
