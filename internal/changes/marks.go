package changes

import (
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/fstree/glob"
	"github.com/lockrun/lockrun/internal/policy"
)

// marker finds the files that the host's git, editors, shells and agents run, or take commands from, without being asked to.
type marker struct {
	// protected is what the project preset keeps read-only for that reason.
	protected *glob.Set
	// dir is the tree's path, which is the host's if isShare is set.
	dir     string
	isShare bool
	// withHead has the directories in which the sandbox wrote a HEAD.
	withHead map[string]bool
}

// markedDir is what a directory passes on to its entries.
type markedDir struct {
	path                      string
	marked, inPackages, inGit bool
}

// markChanges sets RunsOnHost in the list that was made from some steps.
func markChanges(list []Change, steps []step, isShare bool) []Change {
	if len(list) == 0 {
		return list
	}
	m := marker{protected: policy.ProtectedInProjects(), dir: list[0].Dir, isShare: isShare, withHead: map[string]bool{}}
	for _, st := range steps {
		if dir, name := fstree.Split(st.path()); name == "HEAD" && st.New.Exists() {
			m.withHead[m.dir+"/"+dir] = true
		}
	}
	marked := map[string]bool{}
	above := []markedDir{m.judge(markedDir{}, filepath.Dir(m.dir), filepath.Base(m.dir), fstree.Entry{Mode: unix.S_IFDIR})}
	for _, st := range steps {
		dir, name := fstree.Split(st.path())
		for len(above) > 1 && above[len(above)-1].path != dir {
			above = above[:len(above)-1]
		}
		found := m.judge(above[len(above)-1], m.dir+"/"+dir, name, st.New)
		if found.path = st.path(); st.New.IsDir() {
			above = append(above, found)
		} else if found.marked {
			marked[st.path()] = true
		}
	}
	for i, change := range list {
		list[i].RunsOnHost = marked[change.Path]
	}
	return list
}

// judge decides about the entry e, which has a name in the directory at the absolute path dir.
func (m marker) judge(parent markedDir, dir, name string, e fstree.Entry) markedDir {
	found := parent
	found.inGit = found.inGit || name == ".git"
	switch {
	case !e.Exists(), parent.inGit && strings.HasSuffix(name, ".sample"):
		found.marked = false
	case name == ".git" && !e.IsDir(), parent.inGit && e.IsSymlink(), isActiveInGitDir(name) && m.isGitDir(dir):
		found.marked, found.inGit = true, true
	case e.IsDir() && !parent.inGit && (name == "node_modules" || name == "site-packages"): // packages ship editors' settings, which nothing opens
		found.marked, found.inPackages = false, true
	case parent.inPackages:
	case !e.IsDir() && (isGitHook(name) || isShellStartupFile(name)), m.protected.MayMatchName(name) && m.protected.Matches(filepath.Join(dir, name), e.IsDir()):
		found.marked = true
	}
	return found
}

func (m marker) isGitDir(dir string) bool {
	return filepath.Base(dir) == ".git" || m.withHead[dir] || m.isShare && unix.Faccessat(unix.AT_FDCWD, dir+"/HEAD", unix.F_OK, unix.AT_SYMLINK_NOFOLLOW) == nil
}

// isActiveInGitDir reports whether git finds programs to run through this entry of a git directory.
func isActiveInGitDir(name string) bool {
	return slices.Contains([]string{"hooks", "config", "config.worktree", "commondir", "rebase-merge"}, name)
}

// isGitHook knows a hook by its name alone, since core.hooksPath can name any directory.
func isGitHook(name string) bool {
	return slices.Contains([]string{
		"applypatch-msg", "pre-applypatch", "post-applypatch", "pre-commit", "pre-merge-commit", "prepare-commit-msg", "commit-msg", "post-commit",
		"pre-rebase", "post-checkout", "post-merge", "pre-push", "pre-auto-gc", "post-rewrite", "post-index-change", "reference-transaction",
	}, name)
}

// isShellStartupFile is for a share of HOME, which is no project.
func isShellStartupFile(name string) bool {
	return slices.Contains([]string{".profile", ".bashrc", ".bash_profile", ".bash_login", ".bash_logout", ".zshenv", ".zprofile", ".zshrc", ".zlogin", ".gitconfig"}, name)
}
