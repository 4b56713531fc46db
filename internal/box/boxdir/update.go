package boxdir

import (
	"errors"
	"time"

	"github.com/lockrun/lockrun/internal/policy"
)

// Update replaces the record and the policy, or leaves both as they were. The record goes first, so that
// even after a crash no share is without its pin.
func (d Dir) Update(old, changed Record, p policy.Policy) error {
	if err := d.WriteRecord(changed); err != nil {
		return err
	}
	if err := d.WritePolicy(p); err != nil {
		return errors.Join(err, d.WriteRecord(old))
	}
	return nil
}

// ExpiryAfter returns the [Record.Expires] for a --ttl that counts from now.
func ExpiryAfter(ttl time.Duration) time.Time {
	if ttl == 0 {
		return time.Time{}
	}
	return time.Now().UTC().Add(ttl)
}
