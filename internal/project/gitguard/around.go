package gitguard

import (
	"errors"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/fstree/glob"
	"github.com/lockrun/lockrun/internal/project"
)

// Around calls apply, which writes a sandbox's changes to the repository at top, and disables what they would make git run.
// With no top it only calls apply.
func Around(top string, events event.Sink, apply func() error) error {
	if top == "" {
		return apply()
	}
	g := New(project.Open(top))
	g.scanner, g.userConfigs = &glob.Scanner{Wanted: g.IsOfInterest}, usualConfigs()
	g.accept()
	err := apply()
	reports, failure := g.Undo()
	for _, report := range reports {
		events.Emit(report)
	}
	return errors.Join(err, failure)
}
