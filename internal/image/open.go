package image

import (
	"fmt"

	"github.com/lockrun/lockrun/internal/event"
)

// OpenStored is [Open] that never contacts a registry.
func OpenStored(ref string, events event.Sink) (*Image, error) {
	stored, err := openStored(ref)
	if err != nil {
		return nil, fmt.Errorf("image %.300s: %w", ref, err)
	}
	defer stored.Close()
	return Open(stored.ID, events) // an ID is never pulled
}

// OpenLatest is [Open] that first pulls a name, even if it is stored. An ID cannot change, so that is only opened.
func OpenLatest(ref string, events event.Sink) (*Image, error) {
	if s, err := findStore(); err == nil {
		if found, err := s.lookUp(ref); err == nil && found.Name == "" {
			return Open(found.ID, events)
		}
	}
	if _, err := Pull(ref, "", true, events); err != nil {
		return nil, fmt.Errorf("image %.300s: %w", ref, err)
	}
	return OpenStored(ref, events)
}
