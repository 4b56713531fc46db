package stdio

import "github.com/lockrun/lockrun/internal/event"

// AddNamed is [Streams.PassNamed].
func (s *Streams) AddNamed(args []string, events event.Sink) (map[int]int, error) {
	s.events = events
	return s.PassNamed(args)
}

// Dropped gives way to [Streams.ReportTruncation].
func (s *Streams) Dropped() (stdout, stderr int64) {
	return s.outputs.truncation.Stdout, s.outputs.truncation.Stderr
}

// AreMerged gives way to [Streams.ReportTruncation].
func (s *Streams) AreMerged() bool { return s.outputs.merged }

// Resume gives way to [Streams.Forward].
func (t *Terminal) Resume() { t.makeRaw() }

// Suspend gives way to [Streams.Forward].
func Suspend(terminal *Terminal, withGroup bool) {
	if terminal == nil {
		stopSelf(withGroup)
	} else {
		terminal.whileRestored(func() { stopSelf(withGroup) })
	}
}
