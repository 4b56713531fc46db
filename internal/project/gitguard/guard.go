// Package gitguard lets a sandbox commit to a repository, and keeps it from planting anything that the host's git would run.
//
// What git would run today is made read-only: [Guard.Begin] lists it. A path that does not exist cannot be, without a placeholder
// in the user's tree. So survey.go lists every risk before the sandbox starts, and [Guard.Undo] disables the new ones afterwards.
// A [Session] has the parts that make git work despite that: a private copy of each config, and marks on hidden files.
package gitguard

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/fstree/glob"
	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/project"
)

// Guard watches over one repository for one sandbox. Only [Guard.NoteLapse] and [Guard.UndoRedirects] are safe for concurrent use.
type Guard struct {
	repo project.Repo
	// area holds the directories that the sandbox can write to because they are the repository's.
	area        []string
	userConfigs []string
	scanner     *glob.Scanner
	spared      []string
	isWritable  func(real string) bool
	// sessionDir is that of its own session, if it has one.
	sessionDir string

	// baseline is the last survey that found only what the owner had put there. known has the ids of its risks.
	baseline   *survey
	known      map[string]bool
	knownSince time.Time
	// protected has the real paths that were to be read-only. If the user has shared one with --write instead, that is heeded.
	protected []string
	// redirectable are the repository's git directories that had no commondir at the start.
	redirectable []string

	mutex sync.Mutex
	// lapsed has the covered paths that were open to the sandbox for a moment.
	lapsed []string
	// undone are the reports of [Guard.UndoRedirects].
	undone []event.Event
}

// New returns a guard that has not looked at the repository yet.
func New(repo project.Repo) *Guard {
	g := &Guard{repo: repo, area: []string{repo.Top}}
	if repo.CommonDir != "" && hostpath.Within(repo.Top, repo.CommonDir) {
		g.area[0] = repo.CommonDir
	} else if repo.CommonDir != "" && !hostpath.Within(repo.CommonDir, repo.Top) {
		g.area = append(g.area, repo.CommonDir)
	}
	return g
}

// Begin takes the first survey. It returns the paths to keep read-only, and the config files among them that git rewrites.
// userConfigs are the caller's system and global config files.
func (g *Guard) Begin(scanner *glob.Scanner, userConfigs []string) (protected, configs []string, err error) {
	g.scanner, g.userConfigs = scanner, userConfigs
	g.accept()
	s := g.baseline
	if s.unclear != nil {
		return nil, nil, fmt.Errorf("cannot tell what git would run in this repository: %w", s.unclear)
	}
	for _, path := range s.used {
		if real := project.Resolve(path); real != "" && !s.isGitDir(real) {
			protected, g.protected = append(protected, path), append(g.protected, real)
		}
	}
	for _, gitDir := range s.gitDirs {
		if !s.isOwn(gitDir) {
			continue
		}
		// Git inside cannot see another worktree, and would prune what it knows of that.
		if gitDir != g.repo.GitDir && project.OwnerOfWorktree(gitDir) != "" && !slices.Contains(slices.Collect(maps.Values(s.workTrees)), gitDir) {
			protected, g.protected = append(protected, gitDir), append(g.protected, gitDir)
		}
		if info, err := os.Lstat(gitDir + "/config"); err == nil && info.Mode().IsRegular() {
			configs = append(configs, gitDir+"/config")
		}
		if _, err := os.Lstat(gitDir + "/commondir"); err != nil {
			g.redirectable = append(g.redirectable, gitDir)
		}
	}
	slices.Sort(protected)
	return slices.Compact(protected), configs, nil
}

// Accept takes the repository as it is now for the owner's work. The sandbox must have had no way to write since [Guard.Undo].
func (g *Guard) Accept() {
	g.scanner.Expire()
	g.accept()
}

func (g *Guard) accept() {
	const clockSlack = time.Second // some filesystems keep whole seconds
	if g.knownSince = time.Now().Add(-clockSlack); !glob.TrustsTimes(g.area) {
		g.knownSince = time.Time{}
	}
	others := g.otherBaselines()
	g.baseline, g.known = g.survey(true), map[string]bool{}
	// Another sandbox may have planted a risk that its guard has yet to see. It may begin or end during the survey.
	others = append(others, g.otherBaselines()...)
	for _, r := range g.baseline.risks {
		g.known[r.id] = !slices.ContainsFunc(others, func(other record) bool { return other.lacks(r) })
	}
	maps.DeleteFunc(g.known, func(_ string, isKnown bool) bool { return !isKnown })
}

// Spare names the real paths that are hidden or protected. The sandbox must not get lockrun to change them.
// isWritable says whether the sandbox's mounts let it write to a path.
func (g *Guard) Spare(paths []string, isWritable func(real string) bool) {
	g.spared, g.isWritable = paths, isWritable
}

// GitDir returns the work tree's git directory, or "".
func (g *Guard) GitDir() string { return g.repo.GitDir }

// NoteLapse records that the sandbox could write to a protected path for a moment. It may have kept the file open.
func (g *Guard) NoteLapse(real string) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	if !slices.Contains(g.lapsed, real) {
		g.lapsed = append(g.lapsed, real)
	}
}

// isOwners reports whether the sandbox cannot have planted a risk.
func (g *Guard) isOwners(r risk) bool {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	if g.known[r.id] || r.kind == hook && g.isUntouched(r.path) {
		return true
	}
	return !hostpath.WithinAny(r.path, g.lapsed...) && (hostpath.WithinAny(r.path, g.protected...) || g.isWritable != nil && !g.isWritable(r.path))
}

// isUntouched is true of an old script that the owner has just made a hook. The directories above it count, since one may have been renamed.
func (g *Guard) isUntouched(path string) bool {
	for ; !slices.Contains(g.area, path); path = filepath.Dir(path) {
		if !g.isUnchanged(path) {
			return false
		}
	}
	return true
}

// isUnchanged reports whether a path is missing, or has not been written or renamed since the baseline.
func (g *Guard) isUnchanged(path string) bool {
	var stat unix.Stat_t
	err := unix.Lstat(path, &stat)
	return err == unix.ENOENT || err == nil && time.Unix(stat.Ctim.Unix()).Before(g.knownSince)
}
