package why

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/sandbox/view"
)

func (s *sandbox) searchPath() []string {
	dirs := filepath.SplitList(s.CallerVariable("PATH"))
	for _, variable := range s.Policy.Env {
		if value, isPath := strings.CutPrefix(variable, "PATH="); isPath {
			dirs = append(filepath.SplitList(value), dirs...)
		}
	}
	return dirs
}

// isOnPath reports whether a file of the host's is a program that a search of PATH would come to.
func (s *sandbox) isOnPath(path string) bool {
	dir := filepath.Dir(path)
	return hostpath.IsExecutable(path) && (filepath.Base(dir) == "bin" || slices.Contains(s.searchPath(), dir))
}

// findingOfProgram is for a program of the host's that is not shared. Its cure has all that the program is known to need.
func (s *sandbox) findingOfProgram(path string) *finding {
	found := newFinding(execute, path)
	if s.cureByReading(found, path); found.cure == nil {
		return found
	}
	found.cure = nil
	for _, program := range []string{path, interpreterOf(path)} {
		if program == "" || program != path && (s.Root != nil || !existsOnHost(program) || s.View.Shows(realPath(program))) {
			continue
		}
		real := realPath(program)
		// The directory of a link, such as ~/.local/bin, is not its program's installation.
		installation := cmp.Or(view.Installation(real), program)
		if real != program && view.Installation(program) != "" {
			installation = view.Installation(program)
		} else if !hostpath.Within(program, installation) {
			found.cure = append(found.cure, option{flag: "-r", path: program})
		}
		found.cure = append(found.cure, option{flag: "-r", path: installation})
	}
	return found
}

// judgeCommand judges the program of a command that could not be started. Its process is gone, so only the view can tell.
func (s *sandbox) judgeCommand(name string) *finding {
	var candidates []string
	switch {
	case filepath.IsAbs(name):
		candidates = []string{filepath.Clean(name)}
	case strings.Contains(name, "/") && !s.IsBox:
		candidates = []string{filepath.Join(s.View.Workdir, name)}
	case !strings.Contains(name, "/") && s.Root == nil:
		for _, dir := range s.searchPath() {
			candidates = append(candidates, filepath.Join(dir, name))
		}
	}
	for _, path := range candidates {
		if !filepath.IsAbs(path) || !hostpath.IsExecutable(s.toHost(path)) {
			continue
		}
		if found := s.judgeProgram(path); found != nil {
			return found
		}
		// An ordinary user cannot read the memory of the process that was to run it, so its execve was not judged.
		if interpreter := interpreterOf(s.toHost(path)); hostpath.IsExecutable(interpreter) {
			return s.judgeProgram(interpreter)
		}
	}
	return nil
}

// judgeProgram takes a path inside, at which the host has a program.
func (s *sandbox) judgeProgram(path string) *finding {
	switch share, real := s.shareAt(path), realPath(s.toHost(path)); {
	case share != nil && share.Kind == view.Hidden:
		return s.judgeHidden(place{path: path, mode: unix.S_IFREG}, execute, share)
	case share == nil && s.isLeftOutOfSystem(path):
		return s.findingOfProgram(path)
	case share != nil && share.Source == share.Dest && s.isLeftOutOfSystem(real): // a link leads out of the share
		return s.findingOfProgram(real)
	}
	return nil
}

// isLeftOutOfSystem is false for a path that is in no share only because a link such as /bin leads to its share.
func (s *sandbox) isLeftOutOfSystem(path string) bool {
	return !s.View.Shows(realPath(path)) && (s.Root == nil || !hostpath.WithinAny(path, systemDirs...))
}
