package namespaces

import "github.com/lockrun/lockrun/internal/sandbox/dirmove"

// Mover returns what lets the directories of the sandbox's overlays be renamed.
func (s *sandbox) Mover() *dirmove.Mover { return &s.mover }
