package namespaces

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/landlock"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/sandbox/view"
)

// usesLandlock is false on ABI 1 too, where any ruleset would refuse every rename and link between directories.
func usesLandlock() bool { return landlock.KernelABI() >= landlock.ABIRefer }

// takesRuleset makes an exception on ABI 1 for a device or a FIFO that is shared read-only, which no mount can enforce.
func (s *sandbox) takesRuleset() bool {
	return usesLandlock() || landlock.KernelABI() > 0 && slices.ContainsFunc(s.View.Mounts, isReadOnlyNode)
}

func (s *sandbox) landlockWeaknesses() (found []event.Event) {
	abi := landlock.KernelABI()
	if abi == 0 {
		return []event.Event{event.NoLandlock{}}
	}
	if !s.takesRuleset() {
		found = append(found, event.LandlockLeftOut{})
	} else if abi < landlock.ABIRefer {
		found = append(found, event.RenamesRefused{})
	}
	if abi < landlock.ABIScopes && s.Policy.Net == policy.NetHost {
		found = append(found, event.HostAbstractSocketsOpen{})
	}
	return found
}

// Rulesets repeats in Landlock what the mounts allow, as a second layer. It also covers what they cannot:
// files reached through inherited descriptors, device nodes, and the host's sockets.
func (s *sandbox) Rulesets() []*landlock.Ruleset {
	if !s.takesRuleset() {
		return nil
	}
	abi := landlock.KernelABI()
	rules := []landlock.PathRule{{Path: "/", Access: landlock.Read}}
	for _, device := range append([]string{"/dev/pts"}, landlock.PlainDevices...) {
		rules = append(rules, landlock.PathRule{Path: device, Access: landlock.WriteExisting})
	}
	if s.Root != nil {
		rules = append(rules, landlock.PathRule{Path: "/", Access: landlock.Write &^ landlock.Connect})
	}
	if s.mayWriteProc() {
		rules = append(rules, landlock.PathRule{Path: "/proc", Access: landlock.WriteExisting})
	}
	for _, m := range s.View.Mounts {
		switch {
		case m.Kind == view.Private, m.Kind == view.Cow:
			// A rule reaches the mounts beneath it, as HOME's does the working directory. The
			// command's own sockets need no right.
			rules = append(rules, landlock.PathRule{Path: m.Dest, Access: landlock.Write &^ landlock.Connect})
		case m.Kind == view.Write && !m.IsPin:
			rules = append(rules, landlock.PathRule{Path: m.Dest, Access: landlock.Write})
		case m.Kind == view.Read && m.Mode&unix.S_IFMT == unix.S_IFSOCK:
			rules = append(rules, landlock.PathRule{Path: m.Dest, Access: landlock.Connect})
		}
	}
	return []*landlock.Ruleset{{HandledFS: landlock.AllAccess(abi), Scopes: landlock.AllScopes(abi), Paths: rules}}
}
