package gitguard

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/project"
	"github.com/lockrun/lockrun/internal/project/gitconfig"
)

// addConfig looks at a config file and its includes, and returns their values of core.hooksPath.
func (s *survey) addConfig(path, gitDir string, isOwn bool) []string {
	real, text := s.read(path, isOwn)
	if values, seen := s.hooksPaths[real]; seen || real == "" {
		return values
	}
	s.hooksPaths[real] = nil // includes can form a cycle
	file := gitconfig.ParseFile(text)
	if !file.IsValid() {
		s.add(s.newRisk(line, real, file.Text[file.ValidUpTo:]).at("text that is not valid", file.ValidUpTo, len(file.Text)))
		s.noteUnclear(real, isOwn, fmt.Errorf("line %d is not valid", 1+strings.Count(file.Text[:file.ValidUpTo], "\n")))
	}
	settings := slices.DeleteFunc(file.Settings, func(setting gitconfig.Setting) bool {
		return !setting.MayRunProgram() || s.namesOwnWorkTree(setting.Entry, gitDir)
	})
	if !isOwn && len(settings) > maxLinesInFile {
		s.add(s.newRisk(wholeFile, real, text))
		return nil
	}
	for _, setting := range settings {
		r := s.newRisk(line, real, setting.String()).at(setting.FullName(), setting.Start, setting.End)
		if s.add(r); !s.follows(r) {
			continue
		}
		switch value := expandHome(setting.Value); setting.Name() {
		case "include.path", "includeif.path":
			included := s.addConfig(project.From(filepath.Dir(path), value), gitDir, isOwn)
			s.hooksPaths[real] = append(s.hooksPaths[real], included...)
		case "core.hookspath":
			s.hooksPaths[real] = append(s.hooksPaths[real], value)
		default:
			if isOwn {
				s.useScripts(value)
			}
		}
	}
	return s.hooksPaths[real]
}

// namesOwnWorkTree reports whether an entry is the core.worktree that every submodule has.
func (s *survey) namesOwnWorkTree(entry gitconfig.Entry, gitDir string) bool {
	if entry.FullName() != "core.worktree" || gitDir == "" {
		return false
	}
	workTree, links := hostpath.Trace(project.From(gitDir, entry.Value))
	return len(links) == 0 && s.workTrees[workTree] == gitDir && s.gitDirAround(workTree) == ""
}

// useScripts notes the files of the work tree that a command in the config names, such as a filter's script.
func (s *survey) useScripts(command string) {
	for _, word := range strings.FieldsFunc(command, func(r rune) bool { return strings.ContainsRune(" \t\n\"'!;|&()", r) }) {
		if path := project.From(s.repo.Top, word); strings.ContainsAny(word, "/.") && hostpath.WithinAny(filepath.Clean(path), s.area...) && hostpath.IsRegularFile(path) {
			s.trace(path, true)
		}
	}
}

// usualConfigs lists the caller's system and global config files, for when no view has.
func usualConfigs() []string {
	return []string{
		cmp.Or(os.Getenv("GIT_CONFIG_SYSTEM"), "/etc/gitconfig"), cmp.Or(os.Getenv("GIT_CONFIG_GLOBAL"), expandHome("~/.gitconfig")),
		cmp.Or(os.Getenv("XDG_CONFIG_HOME"), expandHome("~/.config")) + "/git/config",
	}
}

func expandHome(path string) string {
	if rest, found := strings.CutPrefix(path, "~/"); found {
		return os.Getenv("HOME") + "/" + rest
	}
	return path
}
