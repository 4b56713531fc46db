package sandbox

import (
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/landlock"
	"github.com/lockrun/lockrun/internal/view"
)

// rulesets says again, to Landlock, what the mounts say. It also covers what they cannot: files
// reached through inherited descriptors, device nodes, and the host's sockets.
func (s *sandbox) rulesets() []*landlock.Ruleset {
	abi := landlock.KernelABI()
	if abi == 0 {
		return nil
	}
	rules := []landlock.PathRule{{Path: "/", Access: landlock.Read}}
	for _, device := range []string{"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty", "/dev/pts"} {
		rules = append(rules, landlock.PathRule{Path: device, Access: landlock.WriteExisting})
	}
	// Debuggers write to /proc. So does whoever maps a nested user namespace, which a custom profile
	// may allow, and in which a root caller's command could give a shared file capabilities.
	if s.user.callerUID != 0 || s.policy.Seccomp == "" {
		rules = append(rules, landlock.PathRule{Path: "/proc", Access: landlock.WriteExisting})
	}
	for _, m := range s.view.Mounts {
		switch {
		case m.Kind == view.Private:
			// A rule reaches the mounts beneath it, as HOME's does the working directory. The
			// command's own sockets need no right.
			rules = append(rules, landlock.PathRule{Path: m.Dest, Access: landlock.Write &^ landlock.Connect})
		case m.Kind == view.Write:
			rules = append(rules, landlock.PathRule{Path: m.Dest, Access: landlock.Write})
		case m.Kind == view.Read && m.Mode&unix.S_IFMT == unix.S_IFSOCK:
			rules = append(rules, landlock.PathRule{Path: m.Dest, Access: landlock.Connect})
		}
	}
	return []*landlock.Ruleset{{HandledFS: landlock.AllAccess(abi), Scopes: landlock.AllScopes(abi), Paths: rules}}
}
