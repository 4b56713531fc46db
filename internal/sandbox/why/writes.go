package why

import (
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/project/gitguard"
	"github.com/lockrun/lockrun/internal/sandbox/view"
)

// runtimeDirs hold servers' sockets and locks. A server wants a directory there, and nothing that is in the host's.
var runtimeDirs = []string{"/run", "/var/run", "/var/lock"}

func (s *sandbox) judgeWrite(p place, a access, c caller) *finding {
	if !s.refusesWrite(p, a) || onlyRefreshesIndex(p.path, c) {
		return nil
	}
	found := newFinding(a, p.path)
	// needed is what must be writable: the file, or the directory that it is made in or removed from.
	needed := p.path
	switch isOnHost := existsOnHost(s.toHost(p.path)); {
	case a == createDir && isOnHost:
		needed = deepestNamed(p.path, c.commandLine())
		found.target = needed
	case a.changesDir() || !isOnHost:
		needed = filepath.Dir(p.path)
	}
	share := s.shareAt(p.path)
	switch {
	case hostpath.WithinAny(realPath(s.toHost(needed)), s.ownDirs...), hostpath.WithinAny(needed, gitguard.MountPoint, view.SettingsDir):
		found.reason = event.ReasonLockrunsOwn
	case share != nil && share.ForGit:
		found.reason = event.ReasonGitProtected
	case share != nil && share.Protected:
		found.reason = event.ReasonLockrunsOwn
	case share != nil && share.Kind == view.Read && !s.isSharedByReadOption(*share):
		found.reason, found.cure = event.ReasonProtected, cure{{flag: event.OptionExpose, path: share.Source}}
	case share != nil && share.Kind == view.Cow:
		found.reason = event.ReasonCowOriginal
	case (share == nil || share.Kind == view.Cwd) && s.cureForGit(found, c):
	case share != nil && share.Kind == view.Cwd:
		s.cureByWriting(found, share.Dest)
	case share != nil && share.Kind == view.Read:
		if before, _, isInside := strings.Cut(needed, "/node_modules/."); isInside { // tools keep several caches there
			needed = before + "/node_modules"
		}
		if !hostpath.Within(needed, share.Dest) {
			needed = share.Dest
		}
		if s.cureByWriting(found, needed); found.cure != nil {
			found.cure[0].isExact = true
			if needed == share.Dest {
				found.reason = event.ReasonReadShare
			}
		}
	case share == nil && a.creates() && s.cureByTmpfs(found, a, needed):
	default:
		s.cureByWriting(found, needed)
	}
	return found
}

func (s *sandbox) refusesWrite(p place, a access) bool {
	switch dir := filepath.Dir(p.path); {
	case p.exists() && a >= create:
		return false // it fails anywhere
	case p.exists() || a.creates() && p.hasParent():
		return !s.isWritable(p.path)
	case a.creates():
		return s.isLeftOut(p) && (existsOnHost(dir) || hostpath.WithinAny(dir, runtimeDirs...))
	}
	return s.isLeftOut(p) && existsOnHost(p.path)
}

// isSharedByReadOption tells a share that -r names from a path that --protect keeps read-only.
func (s *sandbox) isSharedByReadOption(m view.Mount) bool {
	return slices.ContainsFunc(slices.Concat(s.Policy.Read, s.Policy.ReadTry), func(share policy.Share) bool { return realPath(share.Source) == m.Source })
}

// cureByTmpfs is for a new file in dir, where the host's directory is of no use or cannot be had.
func (s *sandbox) cureByTmpfs(found *finding, a access, dir string) bool {
	isRuntime := hostpath.WithinAny(found.target, runtimeDirs...)
	if s.onHost || !isRuntime && dir != "/" && unix.Access(dir, unix.W_OK) == nil {
		return false
	}
	if a == createDir {
		dir = found.target
	}
	showsSomething := slices.ContainsFunc(s.View.Mounts, func(m view.Mount) bool { return hostpath.Within(m.Dest, dir) })
	if showsSomething || strings.Contains(dir, ":") {
		return false
	}
	found.cure = cure{{flag: "--tmpfs", path: dir}}
	return true
}
