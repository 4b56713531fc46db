package sandbox

import (
	"maps"
	"os"
	"strings"

	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/textfile"
	"github.com/lockrun/lockrun/internal/view"
)

// Origin is what a box must keep besides its policy, so that each start gives it the same sandbox.
type Origin struct {
	// Image is the ID that the policy's image had.
	Image string `json:"image,omitempty"`
	// Environment is the part of the creator's that shapes the sandbox.
	Environment []textfile.Name `json:"environment"`
	// Paths gives each shared path the one without links that it led to, and "workdir" any that is private.
	Paths map[string]string `json:"paths"`
}

// Settle returns a box's policy with nothing left to the caller, and its origin. Its image stays
// until release is called, which it must be even with an error.
func Settle(p policy.Policy, say func(string)) (_ policy.Policy, origin Origin, release func(), err error) {
	origin.Paths = map[string]string{}
	s := &sandbox{policy: p, say: say, callerEnv: os.Environ(), pinned: origin.Paths, store: store{lasting: true}}
	if err := s.resolve(); err != nil {
		return p, origin, s.root.close, err
	}
	used, caller := map[string]bool{"PATH": true, "XDG_CONFIG_HOME": true}, s.caller()
	caller.Getenv = func(name string) string {
		used[name] = true
		return s.getenv(name)
	}
	if s.view, err = view.Build(p, caller, s.user.home); err != nil {
		return p, origin, s.root.close, err
	}
	for _, variable := range s.callerEnv {
		if name, _, _ := strings.Cut(variable, "="); used[name] || isPassedOn(name) {
			origin.Environment = append(origin.Environment, textfile.Name(variable))
		}
	}
	if p.Image != "" {
		origin.Image = s.root.image.ID
	}
	p.Workdir, p.Env = s.view.Workdir, Variables(p.Env, s.callerEnv)
	return p, origin, s.root.close, nil
}

func (o Origin) restore(s *sandbox) {
	s.pinned = map[string]string{}
	maps.Copy(s.pinned, o.Paths)
	for _, variable := range o.Environment {
		s.callerEnv = append(s.callerEnv, string(variable))
	}
	if s.policy.Image != "" {
		s.policy.Image = o.Image
	}
}
