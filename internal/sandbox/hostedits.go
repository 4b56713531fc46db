package sandbox

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/sandbox/cover"
	"github.com/lockrun/lockrun/internal/sandbox/livehost"
	"github.com/lockrun/lockrun/internal/sandbox/view"
)

// Package livehost follows the host's edits. This file decides when it does so, and which commands are told.

// isFollowed picks the shares whose replacement on the host is reported. A single run is told
// only of the writable ones, since what it writes there is then lost.
func (s *sandbox) isFollowed(share view.Mount) bool {
	readsHost := share.Kind == view.Read || share.Kind == view.Cow && !s.Store.CopiesCow
	return share.Kind == view.Write || readsHost && s.IsBox
}

func (s *sandbox) reportReplacedShares(events event.Sink) {
	for _, path := range s.Follower.ReplacedPaths() {
		events.Emit(event.ShareReplaced{Path: path, InBox: s.IsBox})
	}
}

// catchUpWithHost makes a box show the host as it is now, and tells the user where it cannot.
// It comes before each command and each file operation.
func (s *sandbox) catchUpWithHost(events event.Sink) {
	if err := s.Follower.RefreshAll(); err != nil {
		events.Emit(event.OverlaysNotRefreshed{Err: err})
	}
	s.Follower.CheckCovers()
	s.reportReplacedShares(events)
}

func (e *Execution) keepRefreshing() {
	e.sandbox.clock.After(livehost.RefreshInterval, func() {
		if !e.isFinished() {
			e.sandbox.Follower.RefreshReadOnly()
			e.keepRefreshing()
		}
	})
}

// noteLapse tells every running command of a lapse, or else the next one. In an empty box nothing could have used it.
func (s *sandbox) noteLapse(lapse cover.Lapse) {
	running := s.running()
	if lapse.Err == nil && len(running) == 0 && s.processes.IsEmpty() {
		return
	}
	if guard := s.project.guard; guard != nil {
		guard.NoteLapse(lapse.Source)
	}
	report := event.CoverLapsed{
		Path: lapse.Named, Hidden: lapse.Kind == view.Hidden, IsLink: lapse.Kind == view.Hidden && lapse.LinkTarget != "",
		Removed: lapse.Removed, Unrestored: lapse.Err != nil,
	}
	var fatal error
	if lapse.Err != nil {
		fatal = fmt.Errorf("ended the command: %s: %w", report.Message(), lapse.Err)
	} else if s.Policy.Strict {
		fatal = errors.New("ended by --strict: " + report.Message())
	}
	running = slices.DeleteFunc(running, func(e *Execution) bool { return e.isShell })
	for _, e := range running {
		e.lapses.add(report, fatal, e.events)
	}
	s.mutex.Lock()
	if s.pastLapses = appendOnce(s.pastLapses, report); len(running) == 0 {
		s.unreportedLapses = appendOnce(s.unreportedLapses, report)
	}
	s.mutex.Unlock()
	switch {
	case lapse.Err != nil && s.IsBox: // no later command may run either
		s.report(fatal)
		s.processes.Kill()
	case fatal != nil:
		s.killAll(0)
	}
}

// takeUnreportedLapses tells an execution of the lapses since the last one ended.
func (e *Execution) takeUnreportedLapses() {
	s := e.sandbox
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for _, report := range s.unreportedLapses {
		e.lapses.add(report, nil, e.events)
	}
	s.unreportedLapses = nil
}

func appendOnce(reports []event.Event, report event.Event) []event.Event {
	if slices.Contains(reports, report) {
		return reports
	}
	return append(reports, report)
}

// lapses gathers those of one execution.
type lapses struct {
	mutex   sync.Mutex
	reports []event.Event
	fatal   error
	// emitting lets the covers be restored while stderr is blocked.
	emitting sync.WaitGroup
}

// add tells the user of a lapse once. fatal, if set, is why the command must be ended, and is reported with its result.
func (l *lapses) add(report event.Event, fatal error, events event.Sink) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if l.fatal == nil {
		l.fatal = fatal
	}
	if !slices.Contains(l.reports, report) {
		if l.reports = append(l.reports, report); fatal == nil {
			l.emitting.Go(func() { events.Emit(event.Degraded{Weaknesses: []event.Event{report}}) })
		}
	}
}

// collect returns once the user has been told of every lapse.
func (l *lapses) collect() (reports []event.Event, fatal error) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.emitting.Wait()
	return l.reports, l.fatal
}
