package gitguard

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree/glob"
	"github.com/lockrun/lockrun/internal/project"
	"github.com/lockrun/lockrun/internal/sandbox/view/gitconfig"
	"github.com/lockrun/lockrun/internal/sandbox/view/hostpath"
)

// hookNames are those of githooks(5).
const hookNames = `applypatch-msg pre-applypatch post-applypatch pre-commit pre-merge-commit prepare-commit-msg commit-msg post-commit
	pre-rebase post-checkout post-merge pre-push pre-receive update proc-receive post-receive post-update reference-transaction
	push-to-checkout pre-auto-gc post-rewrite sendemail-validate fsmonitor-watchman p4-changelist p4-prepare-changelist
	p4-post-changelist p4-pre-submit post-index-change`

// risk is one thing in the repository that git could run, or that leads it to something else that it could.
type risk struct {
	// path is the file that holds it. The directories above are no links.
	path string
	// content tells it from another risk in the same file, and changes when it does.
	content string
	kind    riskKind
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

func (r risk) id() string { return fmt.Sprintf("%x", sha256.Sum256([]byte(r.path+"\x00"+r.content))) }

// survey is one look at all the git directories that a sandbox can write to.
type survey struct {
	*Guard
	// follows says whether to look at what a setting names. One that is about to be disabled leads nowhere.
	follows func(risk) bool

	gitDirs []string
	// workTrees has the git directory of each.
	workTrees map[string]string
	unlisted  []glob.Entry
	risks     []risk
	// used lists what the repository's own git would run or read settings from, as it names each.
	used []string
	// hooksPaths has the values of core.hooksPath in each config file, with those of its includes.
	hooksPaths map[string][]string
}

// IsOfInterest chooses the entries that a scan must keep for the guard. Some filesystems ignore case.
func (*Guard) IsOfInterest(name string, entryType uint8) bool {
	return entryType == unix.DT_LNK || len(name) == 4 && (strings.EqualFold(name, ".git") || strings.EqualFold(name, "HEAD"))
}

func (g *Guard) survey(follows func(risk) bool) *survey {
	s := &survey{Guard: g, follows: follows, workTrees: map[string]string{}, hooksPaths: map[string][]string{}}
	var entries []glob.Entry
	for _, dir := range g.area {
		entries = append(entries, g.scanner.Scan(glob.Base{Dir: dir, Depth: glob.AnyDepth})...)
	}
	for _, entry := range entries {
		if dir, name := filepath.Dir(entry.Path), filepath.Base(entry.Path); entry.Unlisted != nil {
			s.unlisted = append(s.unlisted, entry)
		} else if strings.EqualFold(name, "HEAD") && project.IsGitDir(dir) {
			s.gitDirs = append(s.gitDirs, dir)
		}
	}
	slices.Sort(s.gitDirs)
	s.gitDirs = slices.Compact(s.gitDirs)
	for _, entry := range entries {
		if strings.EqualFold(filepath.Base(entry.Path), ".git") {
			s.addWorkTree(entry)
		} else if entry.Type == unix.DT_LNK && s.isInGitDir(entry.Path) { // git would write through it
			s.addLink(entry.Path)
		}
	}
	var everywhere []string
	for _, path := range g.userConfigs {
		everywhere = append(everywhere, s.addConfig(path, "", true)...)
	}
	for _, gitDir := range s.gitDirs {
		s.addGitDir(gitDir)
	}
	for _, gitDir := range s.gitDirs {
		s.addHooksPaths(gitDir, gitDir, everywhere)
	}
	for workTree, gitDir := range s.workTrees {
		s.addHooksPaths(workTree, gitDir, everywhere)
	}
	return s
}

func (s *survey) isGitDir(dir string) bool {
	_, found := slices.BinarySearch(s.gitDirs, dir)
	return found
}

func (s *survey) isInGitDir(path string) bool {
	for dir := filepath.Dir(path); dir != "/"; dir = filepath.Dir(dir) {
		if s.isGitDir(dir) {
			return true
		}
	}
	return false
}

// isOwn reports whether a git directory is the repository's, or that of one of its submodules or worktrees.
func (s *survey) isOwn(gitDir string) bool {
	return s.repo.CommonDir != "" && hostpath.Within(gitDir, s.repo.CommonDir)
}

func (s *survey) add(r risk) {
	if hostpath.WithinAny(r.path, s.area...) {
		s.risks = append(s.risks, r)
	}
}

func (s *survey) addLink(path string) {
	target, _ := os.Readlink(path)
	s.add(risk{path: path, content: target, kind: link})
}

// trace returns where a path leads, or "". Each link on the way is a risk, since it can lead to where no survey looks.
func (s *survey) trace(path string, isOwn bool) string {
	real, links := hostpath.Trace(path)
	for _, path := range links {
		s.addLink(path)
	}
	if isOwn && real != "" {
		s.used = append(s.used, path)
	}
	return real
}

// read returns a file's real path and its content. One that exists and cannot be read here may yet be read by git.
func (s *survey) read(path string, isOwn bool) (real, text string) {
	if real = s.trace(path, isOwn); real == "" {
		return "", ""
	}
	text, err := project.ReadFile(real)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		s.add(risk{path: real, content: stamp(real)})
	}
	return real, text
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
	text, _ := project.ReadFile(dotGit.Path)
	named := project.From(workTree, strings.TrimPrefix(strings.TrimRight(text, "\r\n"), "gitdir: "))
	_, links := hostpath.Trace(named)
	// A link outside could be pointed elsewhere after this survey.
	isDirect := dotGit.Type == unix.DT_REG && !slices.ContainsFunc(links, func(link string) bool { return !hostpath.WithinAny(link, s.area...) })
	switch {
	case dotGit.Type == unix.DT_LNK:
		target, _ := os.Readlink(dotGit.Path)
		s.add(risk{path: dotGit.Path, content: target + "\x00" + gitDir, kind: link})
	case isSurveyed && isDirect:
	case text != "" || !isEmptyFile(dotGit.Path): // uv marks its directories with an empty .git
		s.add(risk{path: dotGit.Path, content: text + "\x00" + gitDir})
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
}

// addRedirect looks at commondir, with which git takes its config and hooks from another directory.
func (s *survey) addRedirect(gitDir string) {
	real, text := s.read(gitDir+"/commondir", s.isOwn(gitDir))
	if owner := project.OwnerOfWorktree(gitDir); real != "" && (!s.isGitDir(owner) || !slices.Contains([]string{"../..", owner}, strings.TrimRight(text, "\r\n"))) {
		s.add(risk{path: gitDir + "/commondir", content: text})
	}
}

// addConfig looks at a config file and its includes, and returns their values of core.hooksPath.
func (s *survey) addConfig(path, gitDir string, isOwn bool) []string {
	real, text := s.read(path, isOwn)
	if values, seen := s.hooksPaths[real]; seen || real == "" {
		return values
	}
	s.hooksPaths[real] = nil // includes can form a cycle
	file := gitconfig.ParseFile(text)
	if !file.IsValid() {
		s.add(risk{path: real, content: file.Text[file.ValidUpTo:], kind: line, name: "text that is not valid", start: file.ValidUpTo, end: len(file.Text)})
	}
	for _, setting := range file.Settings {
		if !setting.MayRunProgram() || s.namesOwnWorkTree(setting.Entry, gitDir) {
			continue
		}
		r := risk{path: real, content: setting.String(), kind: line, name: setting.FullName(), start: setting.Start, end: setting.End}
		if s.add(r); hostpath.WithinAny(real, s.area...) && !s.follows(r) {
			continue
		}
		switch value := expandHome(setting.Value); setting.Name() {
		case "include.path", "includeif.path":
			included := s.addConfig(project.From(filepath.Dir(path), value), gitDir, isOwn)
			s.hooksPaths[real] = append(s.hooksPaths[real], included...)
		case "core.hookspath":
			s.hooksPaths[real] = append(s.hooksPaths[real], value)
		default:
			if isOwn {
				s.useScripts(value)
			}
		}
	}
	return s.hooksPaths[real]
}

// namesOwnWorkTree reports whether an entry is the core.worktree that every submodule has.
func (s *survey) namesOwnWorkTree(entry gitconfig.Entry, gitDir string) bool {
	if entry.FullName() != "core.worktree" || gitDir == "" {
		return false
	}
	workTree, links := hostpath.Trace(project.From(gitDir, entry.Value))
	return len(links) == 0 && s.workTrees[workTree] == gitDir && !s.isInGitDir(workTree)
}

// useScripts notes the files of the work tree that a command in the config names, such as a filter's script.
func (s *survey) useScripts(command string) {
	for _, word := range strings.FieldsFunc(command, func(r rune) bool { return strings.ContainsRune(" \t\n\"'!;|&()", r) }) {
		if path := project.From(s.repo.Top, word); strings.ContainsAny(word, "/.") && hostpath.WithinAny(filepath.Clean(path), s.area...) && hostpath.IsRegularFile(path) {
			s.trace(path, true)
		}
	}
}

func expandHome(path string) string {
	if rest, found := strings.CutPrefix(path, "~/"); found {
		return os.Getenv("HOME") + "/" + rest
	}
	return path
}

// addHooksPaths looks at the hooks that git would find by core.hooksPath, when it runs in dir.
func (s *survey) addHooksPaths(dir, gitDir string, everywhere []string) {
	common := cmp.Or(project.OwnerOfWorktree(gitDir), gitDir)
	for _, value := range slices.Concat(everywhere, s.hooksPaths[project.Resolve(common+"/config")], s.hooksPaths[project.Resolve(gitDir+"/config.worktree")]) {
		s.addHooks(project.From(dir, value), s.isOwn(gitDir))
	}
}

func (s *survey) addHooks(dir string, isOwn bool) {
	real := project.Resolve(dir)
	holdsMore := real != "" && (hostpath.Within(s.repo.Top, real) || s.isGitDir(real)) // as with core.hooksPath = .
	if s.trace(dir, isOwn && !holdsMore) == "" {
		return
	}
	for name := range strings.FieldsSeq(hookNames) {
		if _, err := os.Lstat(real + "/" + name); err != nil {
			continue
		}
		if program := s.trace(dir+"/"+name, isOwn); hostpath.IsExecutable(program) {
			text, err := project.ReadFile(program)
			if err != nil {
				text = stamp(program)
			}
			s.add(risk{path: program, content: text, kind: hook})
		}
	}
}

// addUnfinishedWork looks at what git would run on being told to continue a rebase, a cherry-pick or an am.
func (s *survey) addUnfinishedWork(gitDir string) {
	real, text := s.read(gitDir+"/rebase-merge/git-rebase-todo", false)
	start := 0
	for command := range strings.Lines(text) {
		if verb := strings.TrimLeft(command, " \t\r"); strings.HasPrefix(verb, "x") || strings.HasPrefix(verb, "exec") {
			s.add(risk{path: real, content: command, kind: line, name: "an exec command", start: start, end: start + len(strings.TrimSuffix(command, "\n"))})
		}
		start += len(command)
	}
	// A merge strategy with a slash in its name is a path.
	if real, text := s.read(gitDir+"/rebase-merge/strategy", false); strings.Contains(text, "/") {
		s.add(risk{path: real, content: text})
	}
	if real, text := s.read(gitDir+"/sequencer/opts", false); strings.Contains(text, "/") {
		s.add(risk{path: real, content: text})
	}
	// With options, git apply can write outside the work tree.
	if real, text := s.read(gitDir+"/rebase-apply/apply-opt", false); strings.Contains(text, "--") {
		s.add(risk{path: real, content: text})
	}
}
