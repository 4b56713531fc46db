package namespaces

import (
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/sandbox/store"
)

// Before Linux 5.19 an overlay's layers cannot be id-mapped, so root's sandbox could not write to a --cow share that
// belongs to another user. It gets a copy instead.

// copyForeignCow decides on that. A box stays with the method that holds its changes, whatever kernel it starts on.
func (s *sandbox) copyForeignCow() error {
	if len(s.Policy.Cow) == 0 || s.User.CallerUID != 0 {
		return nil
	}
	needsCopy := s.User.HasUnmappedLayers && slices.ContainsFunc(s.Policy.Cow, isClosedToRoot)
	if s.IsBox {
		s.Store.CopiesCow = s.Store.CopiesCow || s.Store.HasCopies() || needsCopy && !s.Store.HasOverlaidChanges()
	} else if s.Store.CopiesCow = needsCopy; needsCopy && s.Store.Dir == "" {
		return s.Store.CreateTemporary(os.TempDir())
	}
	return nil
}

// isClosedToRoot reports whether root could write to a share only by its capabilities.
func isClosedToRoot(share policy.Share) bool {
	var stat unix.Stat_t
	return unix.Stat(share.Source, &stat) == nil && stat.Uid != 0 && stat.Mode&unix.S_IWOTH == 0
}

// whyCowIsCopied is for a sandbox whose store has copies.
func (s *sandbox) whyCowIsCopied() event.Event {
	if s.IsBox && !store.HoldsUppers(s.Store.Dir) {
		return event.BoxCopiesCow{Dir: s.Store.Dir}
	}
	return event.CowCopiedForOwner{}
}
