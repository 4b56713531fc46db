package sandbox

import (
	"slices"
	"strings"

	"github.com/lockrun/lockrun/internal/engine"
	"github.com/lockrun/lockrun/internal/sandbox/view"
)

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// getenv reads the environment of whoever asked for the sandbox.
func (s *sandbox) getenv(name string) string { return engine.LookupEnv(s.callerEnv, name) }

func isPassedOn(name string) bool {
	return strings.HasPrefix(name, "LC_") || slices.Contains([]string{"LANG", "LANGUAGE", "TZ", "TERM"}, name)
}

// environment returns the command's, in which a later value wins. own are the variables that the isolation sets.
func (s *sandbox) environment(own ...string) []string {
	env := []string{"PATH=" + defaultPath, "HOME=" + s.view.Home}
	for _, variable := range s.callerEnv {
		if name, _, _ := strings.Cut(variable, "="); name == "PATH" && s.root == nil || isPassedOn(name) {
			env = append(env, variable)
		}
	}
	if s.root != nil {
		for _, variable := range s.root.config.Env {
			if strings.Index(variable, "=") > 0 {
				env = append(env, variable)
			}
		}
	}
	_, settings := s.settings()
	asked := slices.DeleteFunc(Variables(s.policy.Env, s.callerEnv), func(variable string) bool {
		// The caller's own value is a path on the host, which may not be shared.
		name, value, _ := strings.Cut(variable, "=")
		return view.NamesAuthorities(name) && value == s.getenv(name) && engine.LookupEnv(settings, name) != "" && !s.view.Shows(value)
	})
	return slices.Concat(env, own, s.view.Locators, settings, asked)
}

// Variables gives each bare name among the values of --env the value that it has in env, or drops it.
func Variables(asked, env []string) (resolved []string) {
	for _, variable := range asked {
		if strings.Contains(variable, "=") {
			resolved = append(resolved, variable)
		} else if i := slices.IndexFunc(env, func(v string) bool { return strings.HasPrefix(v, variable+"=") }); i >= 0 {
			resolved = append(resolved, env[i])
		}
	}
	return resolved
}
