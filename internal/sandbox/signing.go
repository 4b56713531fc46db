package sandbox

import (
	"os"
	"path/filepath"
	"strconv"

	"github.com/lockrun/lockrun/internal/view"
)

// reportUnsigned tells the user if git has asked for a signature since the last report.
func (s *sandbox) reportUnsigned() {
	if s.view == nil || !s.view.WithholdsSigningKey {
		return
	}
	top := s.isolation.storePath()
	if mounted, ok := s.isolation.(*inNamespaces); ok && mounted.scratchFile != nil {
		top = "/proc/self/fd/" + strconv.Itoa(*mounted.scratchFile)
	}
	// One of the directories there is the sandbox's /dev/shm.
	dirs, _ := os.ReadDir(top)
	for _, dir := range dirs {
		if os.Remove(filepath.Join(top, dir.Name(), view.UnsignedMarker)) == nil {
			s.say("git could not sign, as commit.gpgsign or tag.gpgsign asks, since your key stays outside the sandbox; " +
				"sign on the host, for instance with git commit --amend --no-edit")
		}
	}
}
