package sandbox

import (
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/nsexec"
	"github.com/lockrun/lockrun/internal/sandbox/dirmove"
	"github.com/lockrun/lockrun/internal/sandbox/view"
)

// findOverlays plans, for a process that has entered its root, to show the mover each --cow overlay.
func (s *sandbox) findOverlays(plan *nsexec.Plan, mover *dirmove.Mover) {
	for _, m := range s.view.Mounts {
		if m.Kind == view.Cow && !s.store.copies && s.view.Covering(m.Dest).Kind == view.Cow {
			plan.Doing("open", m.Dest)
			overlay := plan.Open(m.Dest, unix.O_PATH).Result()
			plan.FetchFile(overlay, mover.Add)
			plan.Close(overlay)
		}
	}
}
