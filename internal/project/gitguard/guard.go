// Package gitguard lets a sandbox commit to a repository, and keeps it from planting anything that the host's git would run.
//
// What git would run today is made read-only: [Guard.Begin] lists it. A path that does not exist cannot be, without a placeholder
// in the user's tree. So survey.go lists every risk before the sandbox starts, and [Guard.Undo] disables the new ones afterwards.
// A [Session] has the parts that make git work despite that: a private copy of each config, and marks on hidden files.
package gitguard

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/fstree/glob"
	"github.com/lockrun/lockrun/internal/project"
	"github.com/lockrun/lockrun/internal/sandbox/view/hostpath"
)

// Guard watches over one repository for one sandbox. Only [Guard.NoteLapse] and [Guard.UndoRedirects] are safe for concurrent use.
type Guard struct {
	repo project.Repo
	// area holds the directories that the sandbox can write to because they are the repository's.
	area        []string
	userConfigs []string
	scanner     *glob.Scanner

	// baseline is the last survey that found only what the owner had put there. known has the ids of its risks.
	baseline   *survey
	known      map[string]bool
	knownSince time.Time
	// redirectable are the repository's git directories that had no commondir at the start.
	redirectable []string

	mutex sync.Mutex
	// sealed has the real paths that have been read-only all along, so that any change in them is the owner's.
	sealed []string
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
func (g *Guard) Begin(scanner *glob.Scanner, userConfigs []string) (protected, configs []string) {
	g.scanner, g.userConfigs = scanner, userConfigs
	g.accept()
	s := g.baseline
	for _, path := range s.used {
		if real := project.Resolve(path); real != "" && !s.isGitDir(real) {
			protected, g.sealed = append(protected, path), append(g.sealed, real)
		}
	}
	for _, gitDir := range s.gitDirs {
		if !s.isOwn(gitDir) {
			continue
		}
		// Git inside cannot see another worktree, and would prune what it knows of that.
		if gitDir != g.repo.GitDir && project.OwnerOfWorktree(gitDir) != "" && !slices.Contains(slices.Collect(maps.Values(s.workTrees)), gitDir) {
			protected, g.sealed = append(protected, gitDir), append(g.sealed, gitDir)
		}
		if info, err := os.Lstat(gitDir + "/config"); err == nil && info.Mode().IsRegular() {
			configs = append(configs, gitDir+"/config")
		}
		if _, err := os.Lstat(gitDir + "/commondir"); err != nil {
			g.redirectable = append(g.redirectable, gitDir)
		}
	}
	slices.Sort(protected)
	return slices.Compact(protected), configs
}

// Accept takes the repository as it is now for the owner's work. The sandbox must have had no way to write since [Guard.Undo].
func (g *Guard) Accept() {
	g.scanner.Expire()
	g.accept()
}

func (g *Guard) accept() {
	const clockTick = 20 * time.Millisecond // a file's times lag behind the clock
	g.knownSince = time.Now().Add(-clockTick)
	g.baseline, g.known = g.survey(func(risk) bool { return true }), map[string]bool{}
	for _, r := range g.baseline.risks {
		g.known[r.id()] = true
	}
}

// NoteLapse records that the sandbox could write to a protected path for a moment. It may have kept the file open.
func (g *Guard) NoteLapse(real string) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	g.sealed = slices.DeleteFunc(g.sealed, func(path string) bool { return hostpath.Within(path, real) })
}

// isOwners reports whether the sandbox cannot have planted a risk.
func (g *Guard) isOwners(r risk) bool {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	return g.known[r.id()] || hostpath.WithinAny(r.path, g.sealed...) || r.kind == hook && g.isUntouched(r.path)
}

// isUntouched is true of an old script that the owner has just made a hook. The directories above it count, since one may have been renamed.
func (g *Guard) isUntouched(path string) bool {
	for ; !slices.Contains(g.area, path); path = filepath.Dir(path) {
		var stat unix.Stat_t
		if unix.Lstat(path, &stat) != nil || !time.Unix(stat.Ctim.Unix()).Before(g.knownSince) {
			return false
		}
	}
	return true
}
