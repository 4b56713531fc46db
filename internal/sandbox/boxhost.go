package sandbox

import (
	"slices"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/sandbox/cover"
)

// catchUpWithHost makes the box show the host as it is now, and tells the user where it cannot.
// It comes before each command and each file operation.
func (l *Instance) catchUpWithHost(say event.Sink) {
	h := l.s.host
	if err := h.refresh(true); err != nil {
		say.Emit(event.Line("the box may show files that the host has since replaced: refresh its overlays: " + err.Error()))
	}
	l.checkCovers()
	for _, path := range l.s.replacedPaths() {
		say.Emit(event.Line(path + " was replaced or removed on the host, and the box still has the old one; box stop and box start share it afresh"))
	}
}

func (l *Instance) checkCovers() {
	if watcher := l.s.host.watcher; watcher != nil {
		watcher.Check()
	}
}

// followHost comes before the span's processes start.
func (p *Execution) followHost() {
	l := p.lasting
	if p.run.lapses = new(lapses); p.resident { // each of its scripts has a span of its own
		return
	}
	l.catchUpWithHost(p.run.say)
	l.mutex.Lock()
	untold := l.untoldLapses
	l.untoldLapses = nil
	l.mutex.Unlock()
	for _, line := range untold {
		p.run.lapses.add(line, nil, p.run.say)
	}
	if l.s.host.hasReadOnlyOverlay() {
		p.keepRefreshing()
	}
}

// reportLapses completes the result of a span that has ended.
func (p *Execution) reportLapses() {
	if fatal := p.run.lapses.addTo(&p.run.result); fatal != nil {
		p.run.fail(fatal)
	}
}

func (p *Execution) keepRefreshing() {
	p.lasting.Clock.After(refreshInterval, func() {
		select {
		case <-p.finished:
		default:
			p.lasting.s.host.refreshReadOnly()
			p.keepRefreshing()
		}
	})
}

// noteLapse tells every running command of a lapse, or else the next one. In an empty box nothing could have used it.
func (l *Instance) noteLapse(lapse cover.Lapse) {
	spans := l.running()
	if lapse.Err == nil && len(spans) == 0 && l.zygote.IsEmpty() {
		return
	}
	line, fatal := l.s.describeLapse(lapse)
	spans = slices.DeleteFunc(spans, func(p *Execution) bool { return p.resident })
	for _, p := range spans {
		p.run.lapses.add(line, fatal, p.run.say)
	}
	l.mutex.Lock()
	if !slices.Contains(l.pastLapses, line) {
		l.pastLapses = append(l.pastLapses, line)
	}
	if len(spans) == 0 && !slices.Contains(l.untoldLapses, line) {
		l.untoldLapses = append(l.untoldLapses, line)
	}
	l.mutex.Unlock()
	switch {
	case lapse.Err != nil:
		l.s.say.Emit(event.Failure{Err: fatal})
		l.zygote.Kill()
	case fatal != nil:
		l.watcher.killAll(ending{})
	}
}
