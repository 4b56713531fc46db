package sandbox

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/project"
	"github.com/lockrun/lockrun/internal/project/gitguard"
	"github.com/lockrun/lockrun/internal/project/home"
	"github.com/lockrun/lockrun/internal/sandbox/view"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// Mounts protect what exists. This file decides when to look for what has appeared since, for --repo and --protect:
// after a single run, and after each command and file operation in a box.

// projectState is what a sandbox has for --repo, --home and patterns.
type projectState struct {
	repo *project.Repo
	// isWritable is false if the repository is read-only or copy-on-write.
	isWritable bool
	// homeOwner is the project whose home is kept, and homeDir is where.
	homeOwner, homeDir string
	homeLock           *os.File
	// undoHome removes a home that was made for a sandbox which has not been admitted.
	undoHome func()
	guard    *gitguard.Guard

	// mutex guards the rest, and the view's matches.
	mutex   sync.Mutex
	session *gitguard.Session
	// users are the commands and file operations that are under way.
	users map[any]bool
	// mayHaveWritten is false while every change since the last check is known to be the owner's.
	mayHaveWritten, isClosed bool
	// hasTriedUnskip is set once a command has ended with no other under way.
	hasTriedUnskip bool
	// protected are the matches of --protect that the user has, or has been told of.
	protected []view.Match
	// unreported are findings that no command was there to be told of.
	unreported []event.Event
}

// describeProject completes what the view needs to know. Only if the sandbox is to start does it make anything.
func (s *sandbox) describeProject(caller *view.Caller) (err error) {
	p, willStart := &s.project, s.willStart
	if willStart && p.homeOwner != "" {
		p.homeDir, p.homeLock, p.undoHome, err = home.Use(p.homeOwner)
	} else if willStart && p.homeDir != "" {
		p.undoHome, err = home.MakeDir(p.homeDir)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", s.Policy.Cite("home"), textfile.Plain(err))
	} else if willStart {
		caller.KeptHome = p.homeDir
	}
	if p.repo == nil {
		return nil
	}
	p.guard = gitguard.New(*p.repo)
	if caller.Repo = (&view.Repo{Guard: p.guard}); willStart && p.isWritable {
		caller.Repo.StartSession = func(configs []string) (dir string, err error) {
			if p.session, p.unreported, err = p.guard.StartSession(configs); err != nil {
				return "", err
			}
			return p.session.SharedDir(), nil
		}
	}
	return nil
}

// admitProject follows the set-up of the mounts.
func (s *sandbox) admitProject() {
	p := &s.project
	p.undoHome = nil
	if p.repo != nil && p.repo.Unconfirmed != "" && !s.View.Shows(p.repo.Unconfirmed) {
		s.Events.Emit(event.GitDirNotShared{Top: p.repo.Top, GitDir: p.repo.Unconfirmed})
	}
	for _, notice := range p.unreported {
		s.Events.Emit(notice)
	}
	if p.unreported = nil; p.guard != nil || s.View.HasPatterns() {
		p.users, p.protected = map[any]bool{}, protectedIn(s.View.Matches())
	}
	if s.IsBox && p.session != nil {
		s.report(p.session.ForgetBaseline())
	}
	if s.IsBox && p.users != nil {
		ReportFindings(s.Store.Dir, s.Events)
	}
}

func protectedIn(matches []view.Match) []view.Match {
	return slices.DeleteFunc(slices.Clone(matches), func(match view.Match) bool { return match.Kind != view.Read })
}

// undoRedirects is called whenever a name changes beside a cover.
func (s *sandbox) undoRedirects() {
	if s.project.guard != nil && s.project.isWritable {
		s.project.guard.UndoRedirects()
	}
}

// enterProject comes before a user, which is a command or a file operation, can write.
func (s *sandbox) enterProject(user any, events event.Sink) {
	p := &s.project
	if p.users == nil {
		return
	}
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if p.isClosed {
		return
	}
	if s.IsBox { // a single run's view is still fresh
		s.catchUpWithProject(events)
	}
	if p.users[user], p.mayHaveWritten = true, true; p.session != nil {
		p.session.Skip(s.View.CoveredPaths(view.Hidden), s.View.CoveredPaths(view.Read), events)
	}
}

// catchUpWithProject takes the owner's changes for granted, and covers what the patterns have come to match.
func (s *sandbox) catchUpWithProject(events event.Sink) {
	p := &s.project
	if p.mayHaveWritten {
		findings, failure := s.findPlanted()
		if p.unreported = append(p.unreported, findings...); failure != nil {
			p.unreported = append(p.unreported, event.Failure{Err: failure})
		}
	} else if s.View.Rescan(); p.session != nil {
		p.guard.Accept()
		s.report(p.session.RecordBaseline())
	}
	matches := s.View.Matches()
	p.protected = protectedIn(matches)
	s.Follower.AddCovers(s.View.NewCovers(matches))
	if p.session != nil {
		p.session.SyncConfigs(events)
	}
}

// leaveProject undoes what a user has planted, and returns the reports. isIdle says whether the sandbox has no process.
func (s *sandbox) leaveProject(user any, isIdle func() bool, events event.Sink) (findings []event.Event, failure error) {
	p := &s.project
	if p.users == nil {
		return nil, nil
	}
	p.mutex.Lock()
	defer p.mutex.Unlock()
	delete(p.users, user)
	if p.mayHaveWritten {
		p.mayHaveWritten = len(p.users) > 0 || !isIdle()
		findings, failure = s.findPlanted()
		if p.session != nil {
			p.session.SyncConfigs(events)
			if len(p.users) == 0 && !p.isClosed {
				p.unskip(events)
			}
			if !p.mayHaveWritten && s.IsBox {
				s.report(p.session.ForgetBaseline())
			}
		}
	}
	findings, p.unreported = append(p.unreported, findings...), nil
	if _, isFileOperation := user.(*fileOperation); isFileOperation { // its caller has gone, so the next command is told
		if p.unreported = findings; failure != nil {
			p.unreported = append(findings, event.Failure{Err: failure})
		}
	}
	return findings, failure
}

// unskip only warns if it fails: a flag that stays takes no protection away, and the next command clears it.
func (p *projectState) unskip(events event.Sink) {
	p.hasTriedUnskip = true
	if err := p.session.Unskip(); err != nil {
		events.Emit(event.Failure{Err: err})
	}
}

func (s *sandbox) findPlanted() (findings []event.Event, failure error) {
	p := &s.project
	if p.session != nil {
		hidden := s.View.CoveredPaths(view.Hidden)
		p.guard.Spare(slices.Concat(hidden, s.View.CoveredPaths(view.Read)), s.View.IsWritable)
		findings, failure = p.guard.Undo()
		if tracked := p.session.NewlyTracked(hidden); len(tracked) > 0 {
			findings = append(findings, event.HiddenFilesTracked{Paths: tracked})
		}
	} else {
		s.View.Rescan()
	}
	known := p.protected
	p.protected = protectedIn(s.View.Matches())
	var appeared []string
	for _, match := range p.protected {
		isInside := func(path string) bool { return match.Path != path && hostpath.Within(match.Path, path) }
		if slices.ContainsFunc(known, func(old view.Match) bool { return old == match || old.Real != "" && isInside(old.Real) }) ||
			slices.ContainsFunc(appeared, isInside) || !s.View.IsWritable(match.Path) {
			continue
		}
		// Nothing says whether the command made it or the owner did, so only --strict takes it away.
		if s.Policy.Strict {
			if newPath, err := project.SetAside(match.Path); err == nil {
				findings = append(findings, event.ProtectedPathSetAside{Path: match.Path, NewPath: newPath})
				p.protected = slices.DeleteFunc(slices.Clone(p.protected), func(m view.Match) bool { return m == match })
				continue
			} else if errors.Is(err, os.ErrNotExist) {
				continue
			}
		}
		appeared = append(appeared, match.Path)
	}
	if len(appeared) > 0 {
		findings = append(findings, event.ProtectedPathsAppeared{Paths: appeared})
	}
	return findings, failure
}

func (e *Execution) enterProject() { e.sandbox.enterProject(e, e.events) }

// checkProject follows the end of a command. What it finds is in the result too.
func (e *Execution) checkProject() {
	s := e.sandbox
	findings, failure := s.leaveProject(e, func() bool { return !s.IsBox || s.processes.IsEmpty() }, e.events)
	e.reportFindings(findings, failure)
}

func (e *Execution) reportFindings(findings []event.Event, failure error) {
	for _, finding := range findings {
		e.events.Emit(finding)
	}
	if e.weaknesses = append(e.weaknesses, findings...); failure != nil {
		e.lapses.add(event.Failure{Err: failure}, failure, e.events)
	}
}

// fileOperation has a size, so that each has an address of its own.
type fileOperation struct{ _ byte }

// beginFileOperation treats one as a command, since an agent writes files that way too.
func (s *sandbox) beginFileOperation() (end func()) {
	user := &fileOperation{}
	s.enterProject(user, nil)
	return func() { _, _ = s.leaveProject(user, s.processes.IsEmpty, nil) }
}

// closeProject follows the end of the sandbox's last process, or a failed start.
func (s *sandbox) closeProject() {
	if s.AwaitView != nil {
		_ = s.AwaitView() // it may still be starting the session
	}
	p := &s.project
	p.mutex.Lock()
	clear(p.users)
	p.isClosed = true
	p.mutex.Unlock()
	findings, failure := s.leaveProject(nil, func() bool { return true }, s.Events)
	if failure != nil {
		findings = append(findings, event.Failure{Err: failure})
	}
	if s.IsBox {
		s.report(saveFindings(s.Store.Dir, findings))
	} else {
		for _, finding := range findings {
			s.Events.Emit(finding)
		}
	}
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if p.session != nil {
		if s.IsBox || !p.hasTriedUnskip {
			p.unskip(s.Events)
		}
		s.report(p.session.Close())
	}
	_ = p.homeLock.Close() // there may be none
	if p.undoHome != nil {
		p.undoHome()
	}
}
