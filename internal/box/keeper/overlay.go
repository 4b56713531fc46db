package keeper

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/box/protocol"
	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/rootfs"
)

// NoOverlay is the code with which a keeper tells its starter that the kernel has refused an overlay.
const NoOverlay protocol.Code = "no-overlay"

// withOverlayCode gives an error that code, if it applies.
func withOverlayCode(err error) error {
	lacksRoom := errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) || errors.Is(err, unix.ENOMEM)
	if errors.Is(err, rootfs.ErrOverlayMount) && !lacksRoom {
		return &protocol.Error{Code: NoOverlay, Text: err.Error()}
	}
	return err
}

// prepareToStop lets the verbs that throw the box's files away return before its overlays are unmounted.
func (k *keeper) prepareToStop(cause event.Event) {
	if by, _ := cause.(event.KilledByVerb); by.Verb == "rm" || by.Verb == "rollback" {
		k.sandbox.AbandonFiles()
	}
}
