package sandbox

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/sandbox/isolation"
	"github.com/lockrun/lockrun/internal/sandbox/view"
	"github.com/lockrun/lockrun/internal/sys/safejson"
)

// PinnedInputs is what a box must keep besides its policy, so that each start gives it the same sandbox.
type PinnedInputs struct {
	// Image is the ID that the policy's image had.
	Image string `json:"image,omitempty"`
	// Environment is the part of the creator's that shapes the sandbox.
	Environment []safejson.Name `json:"environment"`
	// Paths maps each shared path to what it resolved to. Its key "workdir" has the working directory, if that is private.
	Paths map[string]string `json:"paths"`
	// FileVariables are those that the --env-file files had.
	FileVariables []safejson.Name `json:"file_variables,omitempty"`
	// Placeholders has one for each secret. They never change, since the box's files may hold them.
	Placeholders map[string]string `json:"placeholders,omitempty"`
}

// ResolvePolicy returns a box's policy and its pinned inputs, which together leave nothing to the caller. The value of
// a variable that is passed by name is in the inputs alone, since the policy is shown. The box's image cannot be removed
// until release is called, which it must be even after an error.
func ResolvePolicy(p policy.Policy, events event.Sink) (_ policy.Policy, pinned PinnedInputs, release func(), err error) {
	pinned.Paths = map[string]string{}
	s := &sandbox{pinnedPaths: pinned.Paths}
	s.Policy, s.IsBox, s.CallerEnv, s.Events = p, true, os.Environ(), events
	used := map[string]bool{"PATH": true}
	if err = s.ReadSecrets(s.CallerEnv, nil); err == nil {
		err = s.resolve()
	}
	if err == nil {
		s.View, err = s.buildView(func(name string) string {
			used[name] = true
			return s.CallerVariable(name)
		})
	}
	if err == nil {
		err = s.CheckOverlap()
	}
	if err != nil {
		return p, pinned, s.Root.Close, err
	}
	pinned.Placeholders, p.Env = s.Secrets.Placeholders(), s.Secrets.Mask(p.Env)
	for _, variable := range s.fileVariables {
		pinned.FileVariables = append(pinned.FileVariables, safejson.Name(s.Secrets.Mask([]string{string(variable)})[0]))
	}
	for _, variable := range s.Secrets.Mask(s.CallerEnv) {
		name, value, _ := strings.Cut(variable, "=")
		isAsked := slices.Contains(p.Env, name)
		if !used[name] && !isolation.IsPassedOn(name) && !isAsked {
			continue
		}
		if view.IsCAVariable(name) && !filepath.IsAbs(value) && !isAsked {
			if _, err := os.Stat(value); err != nil { // it is no path, and may be a secret
				continue
			}
			cwd, _ := syscall.Getwd()
			variable = name + "=" + filepath.Join(cwd, value) // the box starts in another directory
		}
		pinned.Environment = append(pinned.Environment, safejson.Name(variable))
	}
	if p.Image != "" {
		pinned.Image = s.Root.Image.ID
	}
	if p.Workdir = s.View.Workdir; p.Repo != "" { // the stored policy does not say which files it came from
		p.Protect = slices.Concat(p.Protect, p.Files)
	}
	return p, pinned, s.Root.Close, nil
}

func (p PinnedInputs) restore(s *sandbox) {
	s.pinnedPaths = map[string]string{}
	maps.Copy(s.pinnedPaths, p.Paths)
	s.fileVariables, s.isRestored, s.accepted = p.FileVariables, true, s.Policy
	for _, variable := range p.Environment {
		s.CallerEnv = append(s.CallerEnv, string(variable))
	}
	if s.Policy.Image != "" {
		s.Policy.Image = p.Image
	}
}
