package policy

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/lockrun/lockrun/internal/fstree/glob"
	"github.com/lockrun/lockrun/internal/project"
)

// projectRoot, at the start of a path, stands for the top of the repository around the working directory.
const projectRoot = "{project}"

// cutBase splits off a leading ~ or {project}, and returns the directory that it stands for.
// No shell expands ~ in a policy file.
func cutBase(text string) (base, rest string, err error) {
	if _, err := parseText(text); err != nil {
		return "", text, err
	}
	switch first, _, _ := strings.Cut(text, "/"); first {
	case "~":
		base, err = os.UserHomeDir()
		return base, text[len(first):], err
	case projectRoot:
		if base, err = workingDir(); err == nil {
			base = project.Top(base)
		}
		return base, text[len(first):], err
	}
	return "", text, nil
}

func expandBase(text string) (string, error) {
	base, rest, err := cutBase(text)
	return base + rest, err
}

// workingDir does not use $PWD, which may go through a symlink: ".." from there is not the directory that the kernel would find.
func workingDir() (string, error) {
	cwd, err := syscall.Getwd()
	if err != nil {
		return "", fmt.Errorf("the working directory is gone: %w", err)
	}
	return cwd, nil
}

func parsePath(text string) (string, error) {
	path, err := expandBase(text)
	if err != nil {
		return "", err
	}
	if filepath.IsAbs(path) {
		return filepath.Clean(path), nil
	}
	cwd, err := workingDir()
	return filepath.Join(cwd, path), err
}

// parsePattern reads a path or a glob, and makes it absolute. A wildcard in the working directory's own name stays literal.
func parsePattern(text string) (string, error) {
	path, err := parsePath(text)
	if err != nil || !glob.IsPattern(path) {
		return path, err
	}
	base, rest, _ := cutBase(text)
	if !glob.HasWildcard(rest) { // a missing path, in a directory whose name has one
		return glob.Escape(path), nil
	}
	if base == "" && !filepath.IsAbs(rest) {
		base, _ = workingDir()
	}
	pattern := filepath.Join(glob.Escape(base), rest)
	if strings.HasSuffix(rest, "/") { // it matches only directories
		pattern += "/"
	}
	return pattern, nil
}

// parseRule also reads an exception, as [Policy.TOML] writes it.
func parseRule(text string) (string, error) {
	if rest, isException := strings.CutPrefix(text, ExceptionMark); isException && filepath.IsAbs(rest) {
		pattern, err := parsePattern(rest)
		return ExceptionMark + pattern, err
	}
	return parsePattern(text)
}

// parseHidden refuses a missing path that [parsePattern] has had to make a pattern of, which could then match nothing.
func parseHidden(text string) (string, error) {
	rule, err := parseRule(text)
	if _, rest, _ := cutBase(text); err == nil && !glob.HasWildcard(rest) && glob.IsPattern(rule) {
		return "", syscall.ENOENT
	}
	return rule, err
}

// addExceptions makes the values of --expose exceptions to what is hidden and protected so far. A later file or flag can
// cover those paths again, so that no preset's exception takes away a protection that the user asks for.
func (p *Policy) addExceptions() {
	for option, list := range map[string]*[]string{"hide": &p.Hide, "protect": &p.Protect} {
		for _, pattern := range p.exposed {
			if len(*list) == 0 {
				break
			}
			if *list = append(*list, ExceptionMark+pattern); p.presetOf != nil {
				p.presetOf[setting{option, ExceptionMark + pattern}] = p.presetOf[setting{"expose", pattern}]
			}
		}
	}
	p.exposed = nil
}

// hasPatternsOfAnotherRepo reports whether --repo has replaced a preset's, whose {project} would then protect the wrong tree.
func (p Policy) hasPatternsOfAnotherRepo() bool {
	for given := range p.presetOf {
		if given.option == "repo" && given.value != p.Repo && project.Top(given.value) != project.Top(project.Resolve(p.Repo)) {
			return true
		}
	}
	return false
}

func parseHome(text string) (string, error) {
	if text == HomeOfProject {
		return text, nil
	}
	return parsePath(text)
}

// IsMissing reports whether the host has nothing at the share's source, so that --read-try and --write-try leave it out.
func (s Share) IsMissing() bool {
	_, err := os.Stat(s.Source)
	return errors.Is(err, os.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

// parseShare reads PATH[:DEST]. DEST is absolute, so any other colon is part of a name.
func parseShare(text string) (Share, error) {
	var share Share
	if i := strings.LastIndex(text, ":/"); i >= 0 {
		if _, err := parseText(text); err != nil {
			return share, err
		}
		text, share.Dest = text[:i], filepath.Clean(text[i+1:])
		if strings.HasSuffix(share.Dest, ":ro") || strings.HasSuffix(share.Dest, ":rw") {
			return share, errors.New("want PATH[:DEST]; the choice of --read or --write sets the mode")
		}
	}
	var err error
	share.Source, err = parsePath(text)
	return share, err
}

func (s Share) String() string {
	if s.Dest != "" {
		return s.Source + ":" + s.Dest
	}
	return s.Source
}

// target returns where the share appears in the sandbox.
func (s Share) target() string {
	if s.Dest != "" {
		return s.Dest
	}
	return s.Source
}
