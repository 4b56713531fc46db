package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"

	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/project"
	"github.com/lockrun/lockrun/internal/sandbox/isolation"
	"github.com/lockrun/lockrun/internal/sys/safejson"
)

// This file turns the options that depend on the host into plain shares and variables. A box decides each once, when
// it is made, since its commands can change what the next start would find.

// pinnedProject is the key in [PinnedInputs.Paths] of the project's top.
const pinnedProject = "project"

// RepoTop returns the top of the repository that a box with this policy was given, or "".
func (p PinnedInputs) RepoTop(given policy.Policy) string {
	if given.Repo == "" {
		return ""
	}
	return p.Paths[pinnedProject]
}

func (s *sandbox) resolveInputs() error {
	p := &s.Policy
	p.Read = slices.Concat(p.Read, s.existingShares(p.ReadTry))
	p.Write = slices.Concat(p.Write, s.existingShares(p.WriteTry))
	return cmp.Or(s.readEnvFiles(), s.shareRepo(), s.chooseHome())
}

// pinned returns what decide gave when the box was made.
func (s *sandbox) pinned(key string, decide func() string) string {
	value, known := s.pinnedPaths[key]
	if !known {
		if value = decide(); s.pinnedPaths != nil {
			s.pinnedPaths[key] = value
		}
	}
	return value
}

func (s *sandbox) existingShares(shares []policy.Share) []policy.Share {
	return slices.DeleteFunc(slices.Clone(shares), func(share policy.Share) bool {
		isMissing := share.IsMissing()
		return s.pinned("missing "+share.Source, func() string { return fmt.Sprint(isMissing) }) == "true" || isMissing
	})
}

func (s *sandbox) readEnvFiles() error {
	for _, path := range s.Policy.EnvFiles {
		if s.isRestored {
			break
		}
		variables, err := policy.ReadEnvFile(path)
		if err != nil {
			return err
		}
		for _, variable := range isolation.ResolveVariables(variables, s.CallerEnv) {
			s.fileVariables = append(s.fileVariables, safejson.Name(variable))
		}
	}
	var variables []string
	for _, variable := range s.fileVariables {
		variables = append(variables, string(variable))
	}
	s.Policy.Env = append(variables, s.Policy.Env...)
	return nil
}

// projectTop returns the top of the repository around a directory, or else that directory.
func (s *sandbox) projectTop(option, dir string) (string, error) {
	top := s.pinned(pinnedProject, func() string { return project.Top(cmp.Or(project.Resolve(dir), dir)) })
	switch info, err := os.Stat(top); {
	case err != nil || !info.IsDir():
		return "", fmt.Errorf("%s: %s: %w", s.Policy.Cite(option), top, cmp.Or(errors.Unwrap(err), error(syscall.ENOTDIR)))
	case project.IsTooBroad(top):
		return "", fmt.Errorf("%s: %s holds too much to be a project; run lockrun in a project's directory", s.Policy.Cite(option), top)
	}
	return top, nil
}

// shareRepo shares the work tree and the git directory. If a share of the user's holds the work tree, both get that share's mode.
func (s *sandbox) shareRepo() error {
	p := &s.Policy
	if p.Repo == "" {
		return nil
	} else if p.Isolation == policy.IsolationLandlock {
		return isolation.NeedsNamespaces(p.Cite("repo"))
	}
	top, err := s.projectTop("repo", p.Repo)
	if err != nil {
		return err
	}
	repo := project.Open(top)
	if first := s.pinned("git directory", func() string { return repo.CommonDir }); first != repo.CommonDir && repo.CommonDir != "" && !hostpath.Within(repo.CommonDir, top) {
		repo = project.Repo{Top: top, Unconfirmed: repo.GitDir}
	}
	list, holder := &p.Write, ""
	for _, shares := range []*[]policy.Share{&p.Write, &p.Cow, &p.Read} {
		for _, share := range *shares {
			// A read-only share further out only adds to what can be read.
			if real := project.Resolve(share.Source); real != "" && hostpath.Within(top, real) && len(real) >= len(holder) && (shares != &p.Read || real == top && share.Dest == "") {
				list, holder = shares, real
			}
		}
	}
	if holder == "" {
		*list, holder = append(slices.Clip(*list), policy.Share{Source: top}), top
	}
	if repo.CommonDir != "" && !hostpath.Within(repo.CommonDir, holder) {
		*list = append(slices.Clip(*list), policy.Share{Source: repo.CommonDir})
	}
	s.project.repo, s.project.isWritable = &repo, list == &p.Write
	return nil
}

// chooseHome finds the project or the directory of --home. It makes nothing yet.
func (s *sandbox) chooseHome() error {
	dir := s.Policy.Home
	switch {
	case dir == "":
	case dir != policy.HomeOfProject:
		var resolver hostpath.Resolver
		real := resolver.ResolveMissing(dir)
		if first := s.pinned("home", func() string { return real }); first != real {
			return fmt.Errorf("--home %s: it now leads to %s, and led to %s when the box was made", dir, real, first)
		} else if real == "/" || real == "/tmp" || hostpath.WithinAny(real, "/proc", "/sys", "/etc") || hostpath.Within(project.Resolve(os.Getenv("HOME")), real) {
			return fmt.Errorf("--home %s: it holds too much; give a directory of its own, or share this one with -w", dir)
		}
		s.project.homeDir = real
	case s.project.repo != nil:
		s.project.homeOwner = s.project.repo.Main()
	default:
		cwd, _ := syscall.Getwd()
		top, err := s.projectTop("home", cmp.Or(cwd, "/"))
		s.project.homeOwner = project.Open(top).Main()
		return err
	}
	return nil
}
