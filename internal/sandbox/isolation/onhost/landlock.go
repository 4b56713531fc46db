package onhost

import (
	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/landlock"
	"github.com/lockrun/lockrun/internal/sandbox/view"
)

// hostAccountFiles stand in for those that a sandbox with mounts is given.
var hostAccountFiles = []string{"/etc/passwd", "/etc/group", "/etc/nsswitch.conf", "/etc/hosts"}

func (h *sandbox) Rulesets() []*landlock.Ruleset {
	abi := landlock.KernelABI()
	rules := []landlock.PathRule{{Path: "/proc", Access: landlock.Read}}
	for _, dir := range h.Limits.CgroupDirs() { // runtimes size themselves by the limits there
		rules = append(rules, landlock.PathRule{Path: dir, Access: landlock.Read, Optional: true})
	}
	for _, place := range h.places {
		rules = append(rules, landlock.PathRule{Path: place.Source, Access: landlock.Write, NoLinks: true})
	}
	for _, device := range append([]string{"/dev/ptmx"}, landlock.PlainDevices...) {
		rules = append(rules, landlock.PathRule{Path: device, Access: landlock.Read | landlock.WriteExisting, Optional: true})
	}
	for _, path := range hostAccountFiles {
		rules = append(rules, landlock.PathRule{Path: path, Access: landlock.Read, Optional: true})
	}
	for _, m := range h.View.Mounts {
		rule := landlock.PathRule{Path: m.Source, Access: landlock.Read, Optional: m.Kind < view.Cwd, NoLinks: true}
		switch {
		case m.Kind == view.Private || m.Kind == view.Hidden:
			continue
		case m.Kind == view.Write:
			rule.Access = landlock.Write
		case m.Kind == view.Read && m.Mode&unix.S_IFMT == unix.S_IFSOCK:
			rule.Access |= landlock.Connect
		}
		rules = append(rules, rule)
	}
	rules = append(rules, h.listingRules()...)
	return []*landlock.Ruleset{{
		HandledFS: landlock.AllAccess(abi), HandledNet: h.network.HandledNet, Scopes: landlock.AllScopes(abi), Paths: rules, Ports: h.network.Ports,
	}}
}

func landlockWeaknesses() []event.Event {
	if landlock.KernelABI() < landlock.ABIRefer {
		return []event.Event{event.RenamesRefused{}}
	}
	return nil
}

// listingRules let a version manager list its installations, although not every file there is readable.
func (h *sandbox) listingRules() (rules []landlock.PathRule) {
	for _, dir := range h.View.PartlyShared {
		rules = append(rules, landlock.PathRule{Path: dir, Access: ll.AccessFSReadDir, Optional: true, NoLinks: true})
	}
	return rules
}
