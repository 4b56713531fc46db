package sandbox

import (
	"io/fs"
	"os"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/sandbox/view"
	"github.com/lockrun/lockrun/internal/sys/procfd"
)

// reportUnsigned tells the user if git has asked for a signature since the last report.
func (s *sandbox) reportUnsigned() {
	if s.view == nil || !s.view.WithholdsSigningKey {
		return
	}
	top := s.isolation.storePath()
	if mounted, ok := s.isolation.(*inNamespaces); ok && mounted.scratchFile != nil {
		top = procfd.Path(*mounted.scratchFile)
	}
	// One of the directories there is the sandbox's /dev/shm.
	markers, _ := fs.Glob(os.DirFS(top), "*/"+view.UnsignedMarker+".*")
	unsigned := false
	for _, marker := range markers {
		unsigned = os.Remove(top+"/"+marker) == nil || unsigned
	}
	if unsigned {
		s.say.Emit(event.Line("git could not sign, as commit.gpgsign or tag.gpgsign asks, since your key stays outside the sandbox; " +
			"sign on the host, for instance with git commit --amend --no-edit"))
	}
}
