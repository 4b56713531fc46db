package sandbox

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/sandbox/isolation/namespaces"
	"github.com/lockrun/lockrun/internal/sandbox/view"
)

// Explain returns a policy as a policy file, with its paths resolved and its defaults filled in.
// What every sandbox gets, and no key sets, follows as comments.
func Explain(p policy.Policy, command []string) (string, error) {
	s := &sandbox{}
	s.Policy, s.Args, s.CallerEnv = p, command, os.Environ()
	err := s.resolve()
	defer s.Root.Close()
	if err != nil {
		return "", err
	}
	if s.ReadSecrets(s.CallerEnv, nil) == nil { // explaining a policy does not need the values
		p.Env = s.Secrets.Mask(p.Env)
	}
	if s.View, err = s.buildView(s.CallerVariable); err != nil {
		return "", err
	}
	if _, err := s.loadProfile(); err != nil {
		return "", err
	}
	p.Workdir = s.View.Workdir
	var given strings.Builder
	headings := []string{view.System: "system, read-only", view.Toolchain: "toolchain, read-only", view.Private: "private"}
	for kind, heading := range headings {
		for _, m := range s.View.Mounts {
			if m.Kind == view.Kind(kind) && heading != "" {
				fmt.Fprintf(&given, "#   %-21s %s\n", heading, policy.Quote(m.Dest))
			}
		}
	}
	explainMatches(&given, s)
	for _, m := range s.View.Mounts {
		if m.Kind == view.Cwd {
			p.Read = append([]policy.Share{{Source: m.Source}}, p.Read...)
		}
	}
	text, err := p.TOML()
	if err != nil {
		return "", err
	}
	s.Policy.Env = nil
	for _, variable := range namespaces.Environment(&s.Setup)[1:] {
		fmt.Fprintf(&given, "#   %-21s %s\n", "environment", policy.Quote(variable))
	}
	return fmt.Sprintf("# lockrun policy, version %d\n%s\n# Given by default:\n%s", policy.FormatVersion, text, &given), nil
}

// explainMatches lists what --repo, the patterns and the devices come to on this host.
func explainMatches(out io.Writer, s *sandbox) {
	if repo := s.project.repo; repo != nil {
		for _, dir := range slices.Compact([]string{repo.Top, cmp.Or(repo.CommonDir, repo.Top)}) {
			fmt.Fprintf(out, "#   %-21s %s\n", "shared by repo", policy.Quote(dir))
		}
	}
	for _, m := range s.View.Mounts {
		switch {
		case m.ByDevice:
			fmt.Fprintf(out, "#   %-21s %s\n", "device", policy.Quote(m.Dest))
		case m.ForGit:
			fmt.Fprintf(out, "#   %-21s %s\n", "protected by repo", policy.Quote(m.Dest))
		case m.ByPattern && m.Kind == view.Hidden:
			fmt.Fprintf(out, "#   %-21s %s\n", "matched by hide", policy.Quote(m.Dest))
		case m.ByPattern:
			fmt.Fprintf(out, "#   %-21s %s\n", "matched by protect", policy.Quote(m.Dest))
		}
	}
}
