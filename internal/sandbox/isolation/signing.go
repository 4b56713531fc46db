package isolation

import (
	"io/fs"
	"os"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/sandbox/view"
)

// ReportUnsigned tells the user if git has asked for a signature since the last report. The stand-in
// for gpg leaves a marker in the sandbox's /dev/shm, which is one of the directories in parent.
func (s *Setup) ReportUnsigned(parent string, events event.Sink) {
	if s.View == nil || !s.View.WithholdsSigningKey {
		return
	}
	markers, _ := fs.Glob(os.DirFS(parent), "*/"+view.UnsignedMarker+".*")
	unsigned := false
	for _, marker := range markers {
		unsigned = os.Remove(parent+"/"+marker) == nil || unsigned
	}
	if unsigned {
		events.Emit(event.CommitNotSigned{})
	}
}
