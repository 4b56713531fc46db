package sandbox

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/sandbox/view"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// PinnedInputs is what a box must keep besides its policy, so that each start gives it the same sandbox.
type PinnedInputs struct {
	// Image is the ID that the policy's image had.
	Image string `json:"image,omitempty"`
	// Environment is the part of the creator's that shapes the sandbox.
	Environment []textfile.Name `json:"environment"`
	// Paths gives each shared path the one without links that it led to, and "workdir" any that is private.
	Paths map[string]string `json:"paths"`
}

// ResolvePolicy returns a box's policy and its origin, which together leave nothing to the caller. A variable that
// is passed by name has its value in the origin alone, since the policy is shown. The box's image stays
// until release is called, which it must be even with an error.
func ResolvePolicy(p policy.Policy, say event.Sink) (_ policy.Policy, origin PinnedInputs, release func(), err error) {
	origin.Paths = map[string]string{}
	s := &sandbox{policy: p, say: say, callerEnv: os.Environ(), pinned: origin.Paths, store: store{lasting: true}}
	if err := s.resolve(); err != nil {
		return p, origin, s.root.close, err
	}
	used, caller := map[string]bool{"PATH": true}, s.caller()
	caller.Getenv = func(name string) string {
		used[name] = true
		return s.getenv(name)
	}
	if s.view, err = view.Build(p, caller, s.user.home); err != nil {
		return p, origin, s.root.close, err
	}
	if err := s.checkOverlap(); err != nil {
		return p, origin, s.root.close, err
	}
	for _, variable := range s.callerEnv {
		if name, value, _ := strings.Cut(variable, "="); used[name] || isPassedOn(name) || slices.Contains(p.Env, name) {
			if view.NamesAuthorities(name) && !filepath.IsAbs(value) && !slices.Contains(p.Env, name) {
				if _, err := os.Stat(value); err != nil { // it is no path, and may be a secret
					continue
				}
				variable = name + "=" + filepath.Join(caller.Cwd, value) // the box starts in another directory
			}
			origin.Environment = append(origin.Environment, textfile.Name(variable))
		}
	}
	if p.Image != "" {
		origin.Image = s.root.image.ID
	}
	p.Workdir = s.view.Workdir
	return p, origin, s.root.close, nil
}

func (o PinnedInputs) restore(s *sandbox) {
	s.pinned = map[string]string{}
	maps.Copy(s.pinned, o.Paths)
	for _, variable := range o.Environment {
		s.callerEnv = append(s.callerEnv, string(variable))
	}
	if s.policy.Image != "" {
		s.policy.Image = o.Image
	}
}
