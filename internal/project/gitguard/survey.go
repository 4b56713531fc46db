package gitguard

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree/glob"
	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/project"
)

const (
	// maxLinesInFile is how many risks a file can have before it counts as one.
	maxLinesInFile = 200
	// readBudget bounds what one survey reads, since hard links cost a command nothing. A file beyond it counts as a risk.
	readBudget = 1 << 30
	// A config costs much more to parse than an index of its size.
	smallFileCost = 32
)

// risk is one thing in the repository that git could run, or that leads it to something else that it could.
type risk struct {
	// id is a hash of the path and the content.
	id   string
	kind riskKind
	// path is the file that holds it. The directories above are no links.
	path string
	// gitDir is the one through which git would find it, or "".
	gitDir string
	// name, start and end describe a line: a setting, or a command of a rebase.
	name       string
	start, end int
}

type riskKind int

const (
	wholeFile riskKind = iota
	hook
	link
	line
)

func (s *survey) newRisk(kind riskKind, path, content string) risk {
	sum := sha256.Sum256([]byte(path + "\x00" + content))
	return risk{id: hex.EncodeToString(sum[:16]), kind: kind, path: path, gitDir: s.current}
}

func (r risk) at(name string, start, end int) risk {
	r.name, r.start, r.end = name, start, end
	return r
}

// survey is one look at all the git directories that a sandbox can write to.
type survey struct {
	*Guard
	// isBaseline is set if all that it finds is the owner's.
	isBaseline bool
	// current is the git directory that it is looking at, and bytesRead what it has spent of readBudget.
	current   string
	bytesRead int64

	gitDirs []string
	// heads has the path of each git directory's HEAD, if it has one.
	heads map[string]string
	// indexes has the state of each index file.
	indexes map[string]string
	// workTrees has the git directory of each.
	workTrees map[string]string
	unlisted  []glob.Entry
	risks     []risk
	// used lists what the repository's own git would run or read settings from, as it names each.
	used []string
	// unclear is why one of the repository's own config files could not be understood.
	unclear error
	// hooksPaths has the values of core.hooksPath in each config file, with those of its includes.
	hooksPaths map[string][]string
}

// IsOfInterest chooses the entries that a scan must keep for the guard. Some filesystems ignore case.
func (*Guard) IsOfInterest(name string, entryType uint8) bool {
	return entryType == unix.DT_LNK || len(name) == 4 && (strings.EqualFold(name, ".git") || strings.EqualFold(name, "HEAD"))
}

func (g *Guard) survey(isBaseline bool) *survey {
	s := &survey{
		Guard: g, isBaseline: isBaseline,
		heads: map[string]string{}, indexes: map[string]string{}, workTrees: map[string]string{}, hooksPaths: map[string][]string{},
	}
	var entries []glob.Entry
	for _, dir := range g.area {
		entries = append(entries, g.scanner.Scan(glob.Base{Dir: dir, Depth: glob.AnyDepth})...)
	}
	s.findGitDirs(entries)
	for _, entry := range entries {
		if s.current = ""; strings.EqualFold(filepath.Base(entry.Path), ".git") {
			s.addWorkTree(entry)
		} else if entry.Type == unix.DT_LNK {
			if s.current = s.gitDirAround(entry.Path); s.current != "" { // git would write through it
				s.addLink(entry.Path)
			}
		}
	}
	s.current = ""
	var everywhere []string
	for _, path := range g.userConfigs {
		everywhere = append(everywhere, s.addConfig(path, "", true)...)
	}
	for _, isOwn := range []bool{true, false} { // the budget is for those first
		for _, s.current = range s.gitDirs {
			if s.isOwn(s.current) == isOwn {
				s.addGitDir(s.current)
			}
		}
	}
	for _, s.current = range s.gitDirs {
		s.addHooksPaths(s.current, s.current, everywhere)
	}
	for workTree, gitDir := range s.workTrees {
		s.current = gitDir
		s.addHooksPaths(workTree, gitDir, everywhere)
	}
	return s
}

// findGitDirs also counts a .git that is not valid, since git init would make it so and keep its hooks.
func (s *survey) findGitDirs(entries []glob.Entry) {
	for _, entry := range entries {
		switch dir, name := filepath.Dir(entry.Path), filepath.Base(entry.Path); {
		case entry.Unlisted != nil:
			s.unlisted = append(s.unlisted, entry)
		case strings.EqualFold(name, "HEAD") && project.IsGitDir(dir):
			s.gitDirs, s.heads[dir] = append(s.gitDirs, dir), entry.Path
		case strings.EqualFold(name, ".git"):
			if gitDir := project.GitDirOf(dir); hostpath.WithinAny(gitDir, s.area...) && (entry.IsDir() || s.isOwn(gitDir) && project.IsNamedAsGitDir(gitDir) && s.wasGitDir(gitDir)) {
				s.gitDirs = append(s.gitDirs, gitDir)
			}
		}
	}
	if s.repo.GitDir != "" {
		s.gitDirs = append(s.gitDirs, s.repo.GitDir, s.repo.CommonDir)
	}
	slices.Sort(s.gitDirs)
	s.gitDirs = slices.Compact(s.gitDirs)
}

func (s *survey) wasGitDir(dir string) bool { return s.isBaseline || s.baseline.isGitDir(dir) }

// follows says whether to look at what a link or a setting leads to. One that is about to be disabled leads nowhere.
func (s *survey) follows(r risk) bool {
	return s.isBaseline || !hostpath.WithinAny(r.path, s.area...) || s.isOwners(r)
}

func (s *survey) isGitDir(dir string) bool {
	_, found := slices.BinarySearch(s.gitDirs, dir)
	return found
}

// gitDirAround returns the nearest git directory above a path, or "".
func (s *survey) gitDirAround(path string) string {
	for dir := filepath.Dir(path); len(dir) > 1; dir = filepath.Dir(dir) {
		if s.isGitDir(dir) {
			return dir
		}
	}
	return ""
}

// isOwn reports whether a git directory is the repository's, or that of one of its submodules or worktrees.
func (s *survey) isOwn(gitDir string) bool {
	return s.repo.CommonDir != "" && hostpath.Within(gitDir, s.repo.CommonDir)
}

func (s *survey) add(risks ...risk) {
	if len(risks) > 0 && hostpath.WithinAny(risks[0].path, s.area...) { // they are all in one file
		s.risks = append(s.risks, risks...)
	}
}

func (s *survey) addLink(path string) risk {
	target, _ := os.Readlink(path)
	r := s.newRisk(link, path, target)
	s.add(r)
	return r
}

// trace returns where a path leads, or "". Each link on the way is a risk, since it can lead to where no survey looks.
func (s *survey) trace(path string, isOwn bool) string {
	real, links := hostpath.Trace(path)
	for _, path := range links {
		if !s.follows(s.addLink(path)) {
			real = ""
		}
	}
	if isOwn && real != "" {
		s.used = append(s.used, path)
	}
	return real
}

// read returns a file's real path and its content. One that cannot be read here may yet be read by git, and so is a risk.
func (s *survey) read(path string, isOwn bool) (real, text string) {
	if real = s.trace(path, isOwn); real == "" {
		return "", ""
	}
	data, err := s.readWithinBudget(real, project.MaxFileSize)
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, unix.EISDIR) {
		s.add(s.newRisk(wholeFile, real, stamp(real)))
		s.noteUnclear(real, isOwn, err)
	}
	return real, string(data)
}

func (s *survey) noteUnclear(real string, isOwn bool, err error) {
	if isOwn && s.unclear == nil && hostpath.WithinAny(real, s.area...) {
		s.unclear = fmt.Errorf("%s: %w", real, err)
	}
}

func (s *survey) readWithinBudget(real string, limit int64) ([]byte, error) {
	cost := int64(1)
	if limit == project.MaxFileSize {
		cost = smallFileCost
	}
	data, err := project.ReadReal(real, min(limit, (readBudget-s.bytesRead)/cost))
	s.bytesRead += int64(len(data)) * cost
	return data, err
}

// stamp identifies the state of a file without reading it.
func stamp(path string) string {
	var stat unix.Stat_t
	_ = unix.Lstat(path, &stat)
	return fmt.Sprint(stat.Ino, stat.Mode, stat.Size, stat.Ctim)
}

// addWorkTree looks at a .git. As a file or a link, it must lead to a git directory that is surveyed too.
func (s *survey) addWorkTree(dotGit glob.Entry) {
	workTree := filepath.Dir(dotGit.Path)
	gitDir := project.GitDirOf(workTree)
	isSurveyed := s.isGitDir(gitDir)
	if isSurveyed {
		s.workTrees[workTree] = gitDir
	}
	if dotGit.IsDir() {
		return
	}
	if workTree == s.repo.Top || isSurveyed && s.isOwn(gitDir) {
		s.used = append(s.used, dotGit.Path)
	}
	data, _ := s.readWithinBudget(dotGit.Path, project.MaxFileSize)
	text := string(data)
	named := project.From(workTree, strings.TrimPrefix(strings.TrimRight(text, "\r\n"), "gitdir: "))
	_, links := hostpath.Trace(named)
	// A link outside could be pointed elsewhere after this survey.
	isDirect := dotGit.Type == unix.DT_REG && !slices.ContainsFunc(links, func(link string) bool { return !hostpath.WithinAny(link, s.area...) })
	switch {
	case dotGit.Type == unix.DT_LNK:
		target, _ := os.Readlink(dotGit.Path)
		s.add(s.newRisk(link, dotGit.Path, target+"\x00"+gitDir))
	case isSurveyed && isDirect:
	case text != "" || !isEmptyFile(dotGit.Path): // uv marks its directories with an empty .git
		s.add(s.newRisk(wholeFile, dotGit.Path, text+"\x00"+gitDir))
	}
}

func isEmptyFile(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.Size() == 0
}

func (s *survey) addGitDir(gitDir string) {
	isOwn := s.isOwn(gitDir)
	s.addRedirect(gitDir)
	if isOwn {
		s.trace(gitDir+"/gitdir", true)
	}
	s.addConfig(gitDir+"/config", gitDir, isOwn)
	s.addConfig(gitDir+"/config.worktree", gitDir, isOwn)
	s.addHooks(gitDir+"/hooks", isOwn)
	s.addUnfinishedWork(gitDir)
	s.addIndexes(gitDir)
}

// addRedirect looks at commondir, with which git takes its config and hooks from another directory.
func (s *survey) addRedirect(gitDir string) {
	real, text := s.read(gitDir+"/commondir", s.isOwn(gitDir))
	if owner := project.OwnerOfWorktree(gitDir); real != "" && (!s.isGitDir(owner) || !slices.Contains([]string{"../..", owner}, strings.TrimRight(text, "\r\n"))) {
		s.add(s.newRisk(wholeFile, gitDir+"/commondir", text))
	}
}
