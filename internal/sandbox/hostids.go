package sandbox

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/lockrun/lockrun/internal/engine"
	"github.com/lockrun/lockrun/internal/rootfs"
)

var errStoredUnderOtherIDs = errors.New("this box's files were stored on a kernel whose overlayfs takes id-mapped layers, and here they would " +
	"have other owners; boot Linux 5.19 or later, or make the box again")

// findIDs calls attempt until it has found the host ids that the kernel allows. Root's sandbox starts with spare ones.
func (s *sandbox) findIDs(attempt func() error) error {
	hasRun := s.IsBox && s.Store.HasRun()
	if hasRun && s.User.HasSpareIDs && s.Store.HasSwappedIDs() {
		s.User.StayRootForOverlays()
	}
	err := attempt()
	if s.needsUnmappedLayers(err) {
		if s.User.StayRootForOverlays(); hasRun && s.User.SwapsIDs() {
			return errStoredUnderOtherIDs
		}
		if err = attempt(); isUnsupported(err) {
			return fmt.Errorf("%w, which root cannot use on another user's directory before Linux 5.19; run lockrun as that user", err)
		}
	}
	if idmap, ok := errors.AsType[*engine.IdmapError](err); ok {
		s.User.StayRoot(idmap.Source)
		err = attempt()
	}
	return err
}

// needsUnmappedLayers reports whether an attempt failed as it does for root before Linux 5.19. The version is not asked,
// since distributions backport. A box whose only overlays are a fork's keeps its spare ids, and gets a copy of the layers.
func (s *sandbox) needsUnmappedLayers(err error) bool {
	return errors.Is(err, rootfs.ErrOverlayMount) && errors.Is(err, syscall.EINVAL) && s.User.HasSpareIDs && (s.Root != nil || len(s.Policy.Cow) > 0)
}

// recordIDs lets a box that stores its files under swapped ids keep those on any later kernel.
func (s *sandbox) recordIDs() error {
	if s.IsBox && s.User.HasUnmappedLayers && s.User.SwapsIDs() {
		return s.Store.MarkSwappedIDs()
	}
	return nil
}
