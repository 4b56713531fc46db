package namespaces

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/landlock"
	"github.com/lockrun/lockrun/internal/sandbox/view"
)

// isReadOnlyNode reports whether only Landlock can keep a mount from being written to. A read-only mount does not stop writes to a device or a FIFO.
func isReadOnlyNode(m view.Mount) bool {
	return m.Kind == view.Read && (m.IsDevice() || m.Mode&unix.S_IFMT == unix.S_IFIFO)
}

// writableNodes finds the read-only nodes that a rule above them makes writable. Landlock has no rule that takes a right away.
func (s *sandbox) writableNodes() (found []event.Event) {
	if !slices.ContainsFunc(s.View.Mounts, isReadOnlyNode) {
		return nil
	}
	for _, ruleset := range s.Rulesets() {
		for _, m := range s.View.Mounts {
			if isReadOnlyNode(m) && !slices.Contains(landlock.PlainDevices, m.Source) && slices.ContainsFunc(ruleset.Paths, func(rule landlock.PathRule) bool {
				return rule.Access&landlock.WriteExisting == landlock.WriteExisting && hostpath.Within(m.Dest, rule.Path)
			}) {
				found = append(found, event.ReadOnlyNodeIsWritable{Path: m.Dest})
			}
		}
	}
	return found
}
