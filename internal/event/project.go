package event

import (
	"fmt"

	"github.com/lockrun/lockrun/internal/sys/display"
)

// GitDirNotShared is a .git that leads to a git directory which may be another project's.
type GitDirNotShared struct{ Top, GitDir string }

func (e GitDirNotShared) Message() string {
	return fmt.Sprintf("git does not work inside: %s/.git leads to %s, which does not name that work tree as its own; if it is, run git worktree repair, or set core.worktree there",
		display.AbbreviatePath(e.Top), display.AbbreviatePath(e.GitDir))
}

const appearedForGit = ", which appeared during the run and could make the host's git run a program"

// GitFileSetAside is a new hook, or another file that would have made git run something.
type GitFileSetAside struct {
	Path, NewPath string
	IsIndex       bool
}

func (e GitFileSetAside) Message() string {
	if e.IsIndex {
		return "disabled " + display.AbbreviatePath(e.Path) + ", which is damaged or would make the host's git write outside the work tree; git reset makes a new one"
	}
	return "disabled " + display.AbbreviatePath(e.Path) + appearedForGit + "; it is now " + display.AbbreviatePath(e.NewPath)
}

// GitLinkRemoved is a new symbolic link that git would have followed.
type GitLinkRemoved struct{ Path, Target string }

func (e GitLinkRemoved) Message() string {
	return "removed the link " + display.AbbreviatePath(e.Path) + appearedForGit + "; it led to " + display.AbbreviatePath(e.Target)
}

// GitLinesDisabled are new settings, or commands of a rebase, that are now comments.
type GitLinesDisabled struct {
	Path  string
	Names []string
}

func (e GitLinesDisabled) Message() string {
	return "commented out " + display.ListPaths(e.Names) + " in " + display.AbbreviatePath(e.Path) + appearedForGit
}

// GitPlantRemains is the error for something that git would run, and that could not be disabled.
type GitPlantRemains struct {
	Path string
	Err  error
}

func (e GitPlantRemains) Error() string {
	return fmt.Sprintf("do not run git here before you have looked at %s%s; it could not be disabled: %v", display.AbbreviatePath(e.Path), appearedForGit, e.Err)
}

// GitUnchecked is a directory in which a planted repository would go unseen.
type GitUnchecked struct {
	Dir string
	Err error
}

func (e GitUnchecked) Message() string {
	return fmt.Sprintf("%s was not searched for new repositories: %v", display.AbbreviatePath(e.Dir), e.Err)
}

// GitNotCheckedEarlier names what git could run, and has appeared since the start of a run that was killed.
type GitNotCheckedEarlier struct{ Paths []string }

func (e GitNotCheckedEarlier) Message() string {
	return "an earlier run here was killed before it could check the repository; these are new since, and could make the host's git run a program: " + display.ListPaths(e.Paths)
}

// GitSettingsNotKept are those that the sandbox changed in its own copy of a repository's config.
type GitSettingsNotKept struct {
	Path  string
	Names []string
}

func (e GitSettingsNotKept) Message() string {
	return "these git settings changed only in the sandbox, not in " + display.AbbreviatePath(e.Path) + ": " + display.ListPaths(e.Names)
}

// HiddenFileNotSkipped is an index in which a hidden file could not be marked.
type HiddenFileNotSkipped struct {
	Index string
	Err   error
}

func (e HiddenFileNotSkipped) Message() string {
	return fmt.Sprintf("git inside may fail on a hidden file that it tracks, since %s cannot be changed: %v", display.AbbreviatePath(e.Index), e.Err)
}

// HiddenFilesTracked are hidden files that were added to git's index during a run.
type HiddenFilesTracked struct{ Paths []string }

func (e HiddenFilesTracked) Message() string {
	return "git now tracks these hidden files, so git commit -a would put them where a sandbox can read them; undo that with git rm --cached: " + display.ListPaths(e.Paths)
}

// ProtectedPathsAppeared are new matches of --protect, which no mount could prevent.
type ProtectedPathsAppeared struct{ Paths []string }

func (e ProtectedPathsAppeared) Message() string {
	return "look at these before a program on the host runs them; they match --protect, and appeared during the run: " + display.List(e.Paths, 100, display.AbbreviatePath)
}

// ProtectedPathSetAside is such a match under --strict.
type ProtectedPathSetAside struct{ Path, NewPath string }

func (e ProtectedPathSetAside) Message() string {
	return "disabled " + display.AbbreviatePath(e.Path) + ", which matches --protect and appeared during the run; it is now " + display.AbbreviatePath(e.NewPath)
}

// UnlistedDirCovered is a directory that is covered whole, since a pattern may match in it.
type UnlistedDirCovered struct {
	Dir string
	Err error
}

func (e UnlistedDirCovered) Message() string {
	return fmt.Sprintf("all of %s is hidden, since it cannot be searched for what --hide or --protect matches: %v", display.AbbreviatePath(e.Dir), e.Err)
}
