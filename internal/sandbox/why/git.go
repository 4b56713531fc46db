package why

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/project"
	"github.com/lockrun/lockrun/internal/sandbox/view"
)

// Git gives up at the first file of a repository that it cannot find. Sharing that file would only lead to the next.

// repository is a git work tree of the host's. Its zero value is none.
type repository struct {
	top string
	// gitDir has the objects. In a linked worktree or a submodule it is outside top.
	gitDir string
}

func (r repository) holds(path string) bool {
	return r.top != "" && hostpath.WithinAny(path, r.top+"/.git", r.gitDir)
}

func findRepository(dir string) repository {
	repo := project.Open(project.Top(dir))
	if repo.CommonDir == "" {
		return repository{}
	}
	return repository{repo.Top, repo.CommonDir}
}

func (s *sandbox) repositoryAround(dir string) repository {
	const maxCached = 256
	found, isCached := s.repositories[dir]
	if !isCached && filepath.IsAbs(dir) {
		if found = findRepository(dir); len(s.repositories) < maxCached {
			s.repositories[dir] = found
		}
	}
	return found
}

// cureForGit sets the cure if a finding concerns the repository that the caller works in, and reports whether it does.
func (s *sandbox) cureForGit(found *finding, c caller) bool {
	workdir := c.workdir()
	repo, path := s.repositoryAround(s.toHost(workdir)), realPath(s.toHost(found.target))
	// Git resolves the path in a .git file step by step, and so may stop above the git directory.
	line := c.commandLine()
	subcommand, isGit := line.gitSubcommand()
	if !repo.holds(path) && (!isGit || repo.top == "" || !hostpath.Within(repo.gitDir, path) || hostpath.Within(repo.top, path)) {
		return false
	}
	onlyReads := slices.Contains(readingSubcommands, subcommand)
	if isGit {
		found.likelihood = likely
	}
	share := s.shareAt(workdir)
	switch writes := found.kind == event.DeniedWrite || isGit && !onlyReads; {
	case share != nil && share.Kind == view.Cow:
		found.cure = s.shareRepository("--cow", repo)
	case !writes && (share == nil || share.Kind != view.Write):
		found.cure = s.shareRepository("-r", repo)
	case s.onHost: // --repo needs mounts
		found.cure, found.warning = s.shareRepository("-w", repo), event.WarnOfGitHooks(repo.gitDir)
	default:
		found.cure = cure{{flag: "--repo", path: repo.top}}
	}
	return true
}

// judgeSearchForRepository is for a directory inside that has no .git. Git gives up at the edge of the share, and so
// never asks for the .git that is above it.
func (s *sandbox) judgeSearchForRepository(dir string, c caller) *finding {
	repo := s.repositoryAround(dir)
	if _, isGit := c.commandLine().gitSubcommand(); !isGit || s.onHost || repo.top == "" || !s.View.Shows(dir) || s.shareAt(repo.top) != nil {
		return nil
	}
	found := newFinding(probe, repo.top+"/.git")
	if !s.cureForGit(found, c) {
		return nil
	}
	found.likelihood = possible // git looks for a repository even if it needs none
	return found
}

// onlyRefreshesIndex reports whether a write is git's attempt to update its index in passing.
func onlyRefreshesIndex(path string, c caller) bool {
	if filepath.Base(path) != "index.lock" {
		return false
	}
	subcommand, _ := c.commandLine().gitSubcommand()
	return slices.Contains(readingSubcommands, subcommand)
}

// shareRepository shares the parts of a repository that are not yet shared as a flag would.
func (s *sandbox) shareRepository(flag string, repo repository) (options cure) {
	if share := s.shareAt(repo.top); share == nil || flag == "-w" && share.Kind != view.Write {
		options = cure{{flag: flag, path: repo.top}}
	}
	if !hostpath.Within(repo.gitDir, repo.top) {
		options = append(options, option{flag: flag, path: repo.gitDir})
	}
	return options
}

// readingSubcommands work in a repository that is read-only.
var readingSubcommands = []string{
	"archive", "blame", "cat-file", "check-attr", "check-ignore", "count-objects", "describe", "diff", "diff-files", "diff-index", "diff-tree",
	"for-each-ref", "grep", "log", "ls-files", "ls-tree", "merge-base", "name-rev", "rev-list", "rev-parse", "shortlog", "show", "show-ref", "status",
}

func (l commandLine) gitSubcommand() (subcommand string, isGit bool) {
	if len(l) == 0 || filepath.Base(l[0]) != "git" {
		return "", false
	}
	for i := 1; i < len(l); i++ {
		if l[i] == "-C" || l[i] == "-c" {
			i++
		} else if !strings.HasPrefix(l[i], "-") {
			return l[i], true
		}
	}
	return "", true
}
