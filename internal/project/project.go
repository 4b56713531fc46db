// Package project finds the git repository around a directory, and trusts nothing that a sandbox could have written there.
// The packages beneath it keep git safe while a sandbox works in that repository, and keep a HOME for it.
package project

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/project/gitconfig"
	"github.com/lockrun/lockrun/internal/sys/procfd"
)

// Repo is a work tree and its git directories. Its paths have no symbolic links in them.
type Repo struct {
	Top string
	// GitDir has the work tree's index, and CommonDir the objects and the config. They differ in a
	// linked worktree, and are "" outside git.
	GitDir, CommonDir string
	// Unconfirmed is set instead of those if .git leads to a directory that does not name Top as its work tree.
	Unconfirmed string
}

// Top returns the nearest directory, from a real one upwards, that has a .git. Outside git, that is dir itself.
// It stops even at a .git that is not valid, since a sandbox could have damaged that to reach a repository around it.
func Top(dir string) string {
	home := realHome()
	for top := dir; filepath.IsAbs(top) && !hostpath.IsTooBroad(top, home); top = filepath.Dir(top) {
		var dotGit, start unix.Stat_t
		if unix.Lstat(top+"/.git", &dotGit) != nil {
			continue
		}
		if int(dotGit.Uid) == os.Geteuid() || unix.Stat(dir, &start) == nil && start.Uid == dotGit.Uid {
			return top
		}
		break // another user's
	}
	return dir
}

// IsTooBroad reports whether a directory holds too much to be a project, as HOME does.
func IsTooBroad(dir string) bool { return hostpath.IsTooBroad(dir, realHome()) }

func realHome() string {
	home := os.Getenv("HOME")
	if !filepath.IsAbs(home) {
		return ""
	}
	return cmp.Or(Resolve(home), filepath.Clean(home))
}

// Open returns the repository of a work tree. A sandbox, or whoever made an archive, can have pointed .git anywhere.
// So a git directory outside the tree counts only if it points back, and has a name that no other directory would have.
func Open(top string) Repo {
	gitDir := GitDirOf(top)
	owner := OwnerOfWorktree(gitDir)
	switch {
	case gitDir == "":
		return Repo{Top: top}
	case hostpath.Within(gitDir, top):
		return Repo{Top: top, GitDir: gitDir, CommonDir: gitDir}
	case owner != "" && IsNamedAsGitDir(owner) && follow(gitDir, "gitdir", "") == top+"/.git":
		return Repo{Top: top, GitDir: gitDir, CommonDir: owner}
	case IsNamedAsGitDir(gitDir) && configuredWorkTree(gitDir) == top:
		return Repo{Top: top, GitDir: gitDir, CommonDir: gitDir}
	}
	return Repo{Top: top, Unconfirmed: gitDir}
}

// Main returns the directory that stands for the project. All the worktrees of a repository have the same one.
func (r Repo) Main() string {
	if r.GitDir == r.CommonDir {
		return r.Top
	} else if filepath.Base(r.CommonDir) == ".git" {
		return filepath.Dir(r.CommonDir)
	}
	return cmp.Or(configuredWorkTree(r.CommonDir), r.CommonDir)
}

// GitDirOf returns where a work tree's .git leads, or "" if that is nowhere.
func GitDirOf(workTree string) string {
	if info, err := os.Stat(workTree + "/.git"); err == nil && info.IsDir() {
		return Resolve(workTree + "/.git")
	}
	return follow(workTree, ".git", "gitdir: ")
}

// OwnerOfWorktree returns the git directory of which gitDir is a linked worktree's part, or "" if it is not laid out as one.
func OwnerOfWorktree(gitDir string) string {
	parent := filepath.Dir(gitDir)
	if owner := filepath.Dir(parent); filepath.Base(parent) == "worktrees" && follow(gitDir, "commondir", "") == owner && exists(owner, "HEAD", "objects", "refs") {
		return owner
	}
	return ""
}

// IsGitDir reports whether a directory that has a HEAD could pass for a git directory.
func IsGitDir(dir string) bool { return exists(dir, "objects", "refs") || exists(dir, "commondir") }

func exists(dir string, names ...string) bool {
	for _, name := range names {
		if _, err := os.Lstat(dir + "/" + name); err != nil {
			return false
		}
	}
	return true
}

// IsNamedAsGitDir reports whether a directory has the usual name of a git directory, a bare repository or a submodule's.
func IsNamedAsGitDir(dir string) bool {
	for _, suffix := range []string{".git", "/.bare"} {
		if _, inside, found := strings.Cut(dir, suffix+"/"); strings.HasSuffix(dir, suffix) ||
			found && (strings.HasPrefix(inside, "modules/") || strings.HasPrefix(inside, "worktrees/") && strings.Contains(inside, "/modules/")) {
			return true
		}
	}
	return false
}

// configuredWorkTree returns core.worktree, with which a submodule's git directory points back.
func configuredWorkTree(gitDir string) (top string) {
	for _, name := range []string{"config", "config.worktree"} {
		text, _ := ReadFile(gitDir + "/" + name)
		entries, _ := gitconfig.Parse(text)
		for _, entry := range entries {
			if entry.FullName() == "core.worktree" {
				top = Resolve(From(gitDir, entry.Value))
			}
		}
	}
	return top
}

// follow returns where a file that holds one path leads, or "".
func follow(dir, name, prefix string) string {
	text, _ := ReadFile(dir + "/" + name)
	if path, found := strings.CutPrefix(strings.TrimRight(text, "\r\n"), prefix); found && path != "" {
		return Resolve(From(dir, path))
	}
	return ""
}

// From makes a path absolute without cleaning it, since ".." after a link is the kernel's to resolve.
func From(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return dir + "/" + path
}

// Resolve returns a path without links, or "" if it leads nowhere.
func Resolve(path string) string {
	real, _ := filepath.EvalSymlinks(path)
	return real
}

// MaxFileSize is the limit for git's small files, such as a config.
const MaxFileSize = 4 << 20

// ReadFile returns the exact bytes of one of git's small files, and follows links.
func ReadFile(path string) (string, error) {
	data, err := read(path, 0, MaxFileSize)
	return string(data), err
}

// ReadReal returns the bytes of a file of up to limit bytes. It follows no link, since a command could swap one in at any time.
func ReadReal(path string, limit int64) ([]byte, error) {
	return read(path, unix.RESOLVE_NO_SYMLINKS, limit)
}

// read opens only a regular file, and never waits: a command may have put a FIFO there, or hold a lease.
func read(path string, resolve uint64, limit int64) ([]byte, error) {
	pinned, err := unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: resolve})
	if err != nil {
		return nil, err
	}
	defer unix.Close(pinned)
	entry, err := fstree.Fstat(pinned)
	switch {
	case err != nil:
		return nil, err
	case entry.Mode&unix.S_IFMT == unix.S_IFDIR:
		return nil, unix.EISDIR
	case entry.Mode&unix.S_IFMT != unix.S_IFREG:
		return nil, fstree.ErrReplaced
	case entry.Size > limit:
		return nil, unix.EFBIG
	}
	fd, err := unix.Open(procfd.Path(pinned), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	data := make([]byte, entry.Size)
	size, err := fstree.ReadAt(fd, data, 0)
	if errors.Is(err, fstree.ErrShrank) {
		err = nil
	}
	return data[:size], err
}
