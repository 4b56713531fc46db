package gitguard

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/fstree/glob"
	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/project"
	"github.com/lockrun/lockrun/internal/project/gitconfig"
	"github.com/lockrun/lockrun/internal/sys/procfd"
)

// disabledMark starts each line that lockrun has made a comment.
const disabledMark = "# disabled by lockrun: "

// maxRounds bounds the surveys of one [Guard.Undo]. Each round can bring more to light, and in a box a process may keep planting.
const maxRounds = 8

// Undo disables each risk that has appeared, and deletes nothing but links. The owner may have added one meanwhile, and is told
// how to get it back. failure is set if something may be left that git would run.
func (g *Guard) Undo() (reports []event.Event, failure error) {
	var unlocked unlockedDirs
	defer unlocked.restore()
	g.mutex.Lock()
	reports, g.undone = g.undone, nil
	g.mutex.Unlock()
	failed := map[string]error{}
	for round := 0; ; {
		g.scanner.Expire()
		s := g.survey(false)
		if unlocked.unlock(s.unlisted) {
			continue
		}
		planted := s.planted(failed)
		if round++; len(planted) == 0 || round > maxRounds {
			for path := range planted {
				failed[path] = errors.New("it keeps coming back")
			}
			for _, dir := range s.unlisted {
				if unix.Access(dir.Path, unix.X_OK) == nil && !slices.Contains(g.baseline.unlisted, dir) {
					reports = append(reports, event.GitUnchecked{Dir: dir.Path, Err: dir.Unlisted})
				}
			}
			break
		}
		for _, path := range slices.Sorted(maps.Keys(planted)) {
			if report, err := disable(path, planted[path]); err == nil {
				reports = append(reports, report)
			} else if !errors.Is(err, fs.ErrNotExist) {
				failed[path] = err
			}
		}
	}
	for _, path := range slices.Sorted(maps.Keys(failed)) {
		failure = errors.Join(failure, event.GitPlantRemains{Path: path, Err: failed[path]})
	}
	return reports, failure
}

// planted returns the risks to disable now, by file. It adds to failed those that nothing can be done about.
func (s *survey) planted(failed map[string]error) map[string][]risk {
	risks, heads := map[string][]risk{}, map[string][]risk{}
	for _, r := range s.risks {
		if failed[r.path] != nil || s.isOwners(r) {
			continue
		}
		// A command can make any directory pass for a git directory, and what was in it must not suffer for that.
		isDisguised := r.gitDir != "" && !s.wasGitDir(r.gitDir) && !project.IsNamedAsGitDir(r.gitDir) && project.OwnerOfWorktree(r.gitDir) == ""
		isSpared := slices.ContainsFunc(s.spared, func(path string) bool { return hostpath.Within(path, r.path) || hostpath.Within(r.path, path) }) ||
			slices.Contains(s.area, r.path) || r.path == s.repo.Top
		switch head := s.heads[r.gitDir]; {
		case !isDisguised && !isSpared:
			risks[r.path] = append(risks[r.path], r)
		case head != "" && failed[head] == nil && (isDisguised || !s.isOwn(r.gitDir)):
			heads[head] = []risk{{path: head}}
		default:
			failed[r.path] = errors.New("lockrun leaves that path alone")
		}
	}
	if len(heads) > 0 { // the rest may be no risk once those are gone
		return heads
	}
	return risks
}

// UndoRedirects disables a new commondir in the repository's own git directories. Unlike the other risks, no command has
// a use for one, and an editor that runs git status would heed it at once. So this is cheap enough to call at any time.
func (g *Guard) UndoRedirects() {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	for _, gitDir := range g.redirectable {
		path := gitDir + "/commondir"
		if _, err := os.Lstat(path); err != nil {
			continue
		}
		// Undo reports a failure. A command that keeps trying must not fill the directory with renamed files.
		if slices.ContainsFunc(g.undone, func(e event.Event) bool { return e.(event.GitFileSetAside).Path == path }) {
			_ = project.RemoveEmpty(path)
		} else if newPath, err := project.SetAside(path); err == nil {
			g.undone = append(g.undone, event.GitFileSetAside{Path: path, NewPath: newPath})
		}
	}
}

// disable deals with all the planted risks in one file.
func disable(path string, risks []risk) (event.Event, error) {
	if target, err := os.Readlink(path); err == nil { // under any name, git might write through it
		return event.GitLinkRemoved{Path: path, Target: target}, project.RemoveEmpty(path)
	}
	if slices.ContainsFunc(risks, func(r risk) bool { return r.kind != line }) {
		newPath, err := project.SetAside(path)
		return event.GitFileSetAside{Path: path, NewPath: newPath, IsIndex: filepath.Base(path) == "index"}, err
	}
	report := event.GitLinesDisabled{Path: path}
	for _, r := range risks {
		report.Names = append(report.Names, r.name)
	}
	slices.Sort(report.Names)
	report.Names = slices.Compact(report.Names)
	return report, rewrite(path, func(text string) string {
		if filepath.Base(path) != "git-rebase-todo" {
			text = gitconfig.ParseFile(text).Text
		}
		return commentOut(text, risks)
	})
}

// commentOut makes a comment of each risk. If the text has changed since the survey, the next round sees what is left.
func commentOut(text string, risks []risk) string {
	slices.SortFunc(risks, func(a, b risk) int { return cmp.Compare(a.start, b.start) })
	var edited strings.Builder
	done := 0
	for _, r := range risks {
		if r.start >= done && r.end <= len(text) {
			edited.WriteString(text[done:r.start] + disabledMark + strings.ReplaceAll(strings.ReplaceAll(text[r.start:r.end], "\x00", `\0`), "\n", "\n# "))
			done = r.end
		}
	}
	return edited.String() + text[done:]
}

// rewrite changes a file in place. Replacing it would drop the mount that protects it in every running sandbox.
func rewrite(path string, edit func(text string) string) error {
	return project.InParent(path, func(dir int, name string) error {
		pinned, err := unix.Openat(dir, name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer unix.Close(pinned)
		entry, err := fstree.Fstat(pinned)
		if err != nil || entry.Mode&unix.S_IFMT != unix.S_IFREG {
			return cmp.Or(err, fstree.ErrReplaced)
		}
		self := procfd.Path(pinned)
		if entry.Mode&unix.S_IWUSR == 0 && unix.Chmod(self, entry.Mode|unix.S_IWUSR) == nil {
			defer func() { _ = unix.Chmod(self, entry.Mode) }()
		}
		old, err := project.ReadFile(self)
		if err != nil {
			return err
		}
		text := edit(old)
		if text == old {
			return nil
		}
		file, err := os.OpenFile(self, os.O_WRONLY|unix.O_NONBLOCK, 0)
		if err != nil {
			return errors.Unwrap(err)
		}
		// The file grows first, so that a full disk leaves it as it was. Padding keeps it valid until it is cut.
		padded := text + strings.Repeat("\n", max(len(old)-len(text), 0))
		if _, err = file.WriteAt([]byte(padded[len(old):]), int64(len(old))); err != nil {
			text = old
		} else {
			_, err = file.WriteAt([]byte(padded[:len(old)]), 0)
		}
		return errors.Unwrap(cmp.Or(err, file.Truncate(int64(len(text))), file.Close()))
	})
}

// unlockedDirs are those that were opened to their owner for a survey. Git needs no right to list a directory, and a scan does.
type unlockedDirs []unlockedDir

type unlockedDir struct {
	path string
	mode uint32
}

// unlock reports whether there is more to scan now.
func (u *unlockedDirs) unlock(dirs []glob.Entry) (progress bool) {
	for _, dir := range dirs {
		if !errors.Is(dir.Unlisted, unix.EACCES) || slices.ContainsFunc(*u, func(d unlockedDir) bool { return d.path == dir.Path }) {
			continue
		}
		if mode, err := changeMode(dir.Path, func(mode uint32) uint32 { return mode | fstree.ToList }); err == nil {
			*u, progress = append(*u, unlockedDir{dir.Path, mode}), true
		}
	}
	return progress
}

func (u *unlockedDirs) restore() {
	for _, dir := range slices.Backward(*u) {
		_, _ = changeMode(dir.path, func(uint32) uint32 { return dir.mode }) // it may be gone
	}
}

func changeMode(dir string, change func(mode uint32) uint32) (old uint32, err error) {
	fd, err := project.OpenDir(dir)
	if err != nil {
		return 0, err
	}
	defer unix.Close(fd)
	entry, err := fstree.Fstat(fd)
	if err != nil {
		return 0, err
	}
	return entry.Mode, unix.Chmod(procfd.Path(fd), change(entry.Mode))
}
