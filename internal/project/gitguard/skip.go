package gitguard

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/project"
	"github.com/lockrun/lockrun/internal/project/gitconfig"
	"github.com/lockrun/lockrun/internal/project/gitindex"
	"github.com/lockrun/lockrun/internal/sys/safejson"
)

// Git inside cannot read a hidden file, so git add -A and git stash would fail on a tracked one. While a command runs, the file
// therefore has the skip-worktree flag. The index is shared, so each session records its flags, and the last one to need a flag clears it.

const maxIndexSize = 256 << 20

// skipped is a flag that lockrun has set.
type skipped struct {
	GitDir safejson.Name `json:"git_dir"`
	Path   safejson.Name `json:"path"`
}

// InWorkTrees returns the paths of some real ones relative to the nearest work tree, by its git directory.
func (g *Guard) InWorkTrees(paths []string) map[string][]string {
	relative := map[string][]string{}
	for _, path := range paths {
		nearest := ""
		for workTree := range g.baseline.workTrees {
			if path != workTree && hostpath.Within(path, workTree) && len(workTree) > len(nearest) {
				nearest = workTree
			}
		}
		if gitDir := g.baseline.workTrees[nearest]; gitDir != "" {
			relative[gitDir] = append(relative[gitDir], path[len(nearest)+1:])
		}
	}
	return relative
}

func chooser(paths []string) func(path []byte) bool {
	isListed := map[string]bool{}
	for _, path := range paths {
		isListed[path] = true
	}
	return func(path []byte) bool {
		for end := len(path); end > 0; end = bytes.LastIndexByte(path[:end], '/') {
			if isListed[string(path[:end])] {
				return true
			}
		}
		return false
	}
}

// Skip makes git pass over the tracked files at or beneath some real paths: the hidden ones, and those of the
// protected ones that the owner has modified, which git stash could not restore.
func (s *Session) Skip(hidden, protected []string, events event.Sink) {
	hiddenIn := s.guard.InWorkTrees(hidden)
	s.tracked = map[skipped]bool{}
	for gitDir, paths := range s.guard.InWorkTrees(slices.Concat(hidden, protected)) {
		index, err := readIndex(gitDir, chooser(paths))
		if err == nil {
			isHidden, chosen := chooser(hiddenIn[gitDir]), []string(nil)
			for path := range index.Paths() {
				if isHidden([]byte(path)) {
					s.tracked[skipped{safejson.Name(gitDir), safejson.Name(path)}] = true
				} else if info, err := os.Lstat(s.guard.workTreeOf(gitDir) + "/" + path); err == nil && !index.IsStale(path, info) {
					continue
				}
				chosen = append(chosen, path)
			}
			if len(chosen) > 0 {
				err = s.withOthers(func(others []record) error { return s.skip(gitDir, chooser(chosen), others) })
			}
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) && len(hiddenIn[gitDir]) > 0 {
			events.Emit(event.HiddenFileNotSkipped{Index: gitDir + "/index", Err: err})
		}
	}
}

func (g *Guard) workTreeOf(gitDir string) string {
	for workTree, its := range g.baseline.workTrees {
		if its == gitDir {
			return workTree
		}
	}
	return ""
}

// NewlyTracked returns those of the hidden paths that have been added to an index since [Session.Skip].
func (s *Session) NewlyTracked(hidden []string) (found []string) {
	for gitDir, paths := range s.guard.InWorkTrees(hidden) {
		if s.tracked == nil || s.guard.isUnchanged(gitDir+"/index") {
			continue
		}
		index, err := readIndex(gitDir, chooser(paths))
		if err != nil {
			continue
		}
		for path := range index.Paths() {
			if file := (skipped{safejson.Name(gitDir), safejson.Name(path)}); !s.tracked[file] {
				s.tracked[file], found = true, append(found, s.guard.workTreeOf(gitDir)+"/"+path)
			}
		}
	}
	slices.Sort(found)
	return found
}

func (s *Session) skip(gitDir string, isHidden func([]byte) bool, others []record) error {
	return editIndex(gitDir, isHidden, true, func(paths map[string]bool) error {
		for path, isSet := range paths {
			flag := skipped{safejson.Name(gitDir), safejson.Name(path)}
			isOwners := isSet && !slices.ContainsFunc(others, func(r record) bool { return slices.Contains(r.Skipped, flag) })
			if !isOwners && !slices.Contains(s.record.Skipped, flag) {
				s.record.Skipped = append(s.record.Skipped, flag)
			}
		}
		return s.save() // first, so that a kill leaves no flag unrecorded
	})
}

// Unskip clears the flags that no other session needs.
func (s *Session) Unskip() error {
	if len(s.record.Skipped) == 0 {
		return nil
	}
	return s.withOthers(func(others []record) (failure error) {
		byGitDir := map[string]map[string]bool{}
		for _, flag := range s.record.Skipped {
			if gitDir := string(flag.GitDir); !slices.ContainsFunc(others, func(r record) bool { return slices.Contains(r.Skipped, flag) }) {
				if byGitDir[gitDir] == nil {
					byGitDir[gitDir] = map[string]bool{}
				}
				byGitDir[gitDir][string(flag.Path)] = true
			}
		}
		var stuck []skipped
		for gitDir, paths := range byGitDir {
			err := editIndex(gitDir, func(path []byte) bool { return paths[string(path)] }, false, func(map[string]bool) error { return nil })
			if err == nil || errors.Is(err, fs.ErrNotExist) {
				continue
			}
			failure = errors.Join(failure, fmt.Errorf("git still passes over the hidden files in %s/index, until lockrun next runs there: %w", gitDir, err))
			for path := range paths {
				stuck = append(stuck, skipped{safejson.Name(gitDir), safejson.Name(path)})
			}
		}
		s.record.Skipped = stuck
		return errors.Join(failure, s.save())
	})
}

func readIndex(gitDir string, isWanted func([]byte) bool) (*gitindex.Index, error) {
	data, err := project.ReadReal(gitDir+"/index", maxIndexSize)
	if err != nil {
		return nil, err
	}
	return gitindex.Parse(data, usesSHA256(gitDir), isWanted)
}

func usesSHA256(gitDir string) (uses bool) {
	config, _ := project.ReadFile(cmp.Or(project.OwnerOfWorktree(gitDir), gitDir) + "/config")
	entries, _ := gitconfig.Parse(config)
	for _, entry := range entries {
		if entry.FullName() == "extensions.objectformat" {
			uses = entry.Value == "sha256"
		}
	}
	return uses
}

// editIndex sets or clears the flag of the chosen entries, as git would: through index.lock. It first tells prepare which have it.
func editIndex(gitDir string, isChosen func([]byte) bool, skip bool, prepare func(paths map[string]bool) error) error {
	isDone := func(paths map[string]bool) bool { return !slices.Contains(slices.Collect(maps.Values(paths)), !skip) }
	// The lock would make a git that starts meanwhile fail, so it is taken only if need be.
	if index, err := readIndex(gitDir, isChosen); err == nil && isDone(index.Paths()) {
		return prepare(index.Paths())
	}
	return project.InParent(gitDir+"/index", func(dir int, name string) (err error) {
		fd, err := takeLock(dir, name)
		if err != nil {
			return err
		}
		lock, isRenamed := os.NewFile(uintptr(fd), name+".lock"), false
		defer func() {
			if lock.Close(); !isRenamed {
				_ = unix.Unlinkat(dir, lock.Name(), 0)
			}
		}()
		var old unix.Stat_t
		index, err := readIndex(gitDir, isChosen)
		if err != nil {
			return err
		}
		paths := index.Paths()
		if err := cmp.Or(prepare(paths), unix.Fstatat(dir, name, &old, unix.AT_SYMLINK_NOFOLLOW)); err != nil || isDone(paths) {
			return err
		}
		if _, err := lock.Write(index.Encode(skip)); err != nil {
			return err
		}
		_ = unix.Fchown(fd, int(old.Uid), int(old.Gid)) // only root can, and only root needs to
		// Git goes by the index's time to tell which files may have changed unseen.
		times := []unix.Timeval{unix.NsecToTimeval(old.Atim.Nano()), {Sec: old.Mtim.Sec, Usec: old.Mtim.Nsec / 1000}}
		if err := cmp.Or(unix.Fchmod(fd, old.Mode&0o666), unix.Futimes(fd, times)); err != nil {
			return err
		}
		err = unix.Renameat(dir, lock.Name(), dir, name)
		isRenamed = err == nil
		return err
	})
}
