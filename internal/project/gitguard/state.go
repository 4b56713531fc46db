package gitguard

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/lockrun/lockrun/internal/project/gitindex"
)

// This file looks at the state that git keeps between commands. Git takes it for its own work, and checks none of it.

// addUnfinishedWork looks at what git would do on being told to continue a rebase, a cherry-pick, an am or a merge.
func (s *survey) addUnfinishedWork(gitDir string) {
	real, text := s.read(gitDir+"/rebase-merge/git-rebase-todo", false)
	var commands []risk
	start := 0
	for command := range strings.Lines(text) {
		if verb := strings.TrimLeft(command, " \t\r"); (strings.HasPrefix(verb, "x") || strings.HasPrefix(verb, "exec")) && len(commands) <= maxLinesInFile {
			commands = append(commands, s.newRisk(line, real, command).at("an exec command", start, start+len(strings.TrimSuffix(command, "\n"))))
		}
		start += len(command)
	}
	if len(commands) > maxLinesInFile {
		commands = []risk{s.newRisk(wholeFile, real, text)}
	}
	s.add(commands...)
	for name, sign := range map[string]string{
		"rebase-merge/strategy":  "/", // a strategy with a slash in its name is a path
		"sequencer/opts":         "/",
		"rebase-apply/apply-opt": "--", // with options, git apply can write outside the work tree
		"MERGE_RR":               "\t", // rerere reads and writes any path that is named here
	} {
		if real, text := s.read(gitDir+"/"+name, false); strings.Contains(text, sign) {
			s.add(s.newRisk(wholeFile, real, text))
		}
	}
}

// addIndexes reads only those that have changed, since most runs change none.
func (s *survey) addIndexes(gitDir string) {
	for _, path := range indexesIn(gitDir) {
		state := fmt.Sprint(stamp(path), usesSHA256(gitDir))
		if s.indexes[path] = state; !s.isBaseline && s.baseline.indexes[path] != state && s.isUnsafeIndex(path) {
			s.add(s.newRisk(wholeFile, path, state))
		}
	}
}

func indexesIn(gitDir string) (paths []string) {
	entries, _ := os.ReadDir(gitDir)
	for _, entry := range entries {
		if name := strings.ToLower(entry.Name()); name == "index" || strings.HasPrefix(name, "sharedindex.") && strings.Count(name, ".") == 1 {
			paths = append(paths, gitDir+"/"+entry.Name())
		}
	}
	return paths
}

// isUnsafeIndex looks for a path such as .git/hooks/post-checkout or ../x, to which git checkout would write.
func (s *survey) isUnsafeIndex(path string) bool {
	data, err := s.readWithinBudget(path, maxIndexSize)
	if err == nil {
		err = gitindex.CheckPaths(data, usesSHA256(filepath.Dir(path)))
	}
	return err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, gitindex.ErrUnknownVersion)
}
