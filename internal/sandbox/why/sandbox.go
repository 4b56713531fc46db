package why

import (
	"path/filepath"
	"slices"

	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/landlock"
	"github.com/lockrun/lockrun/internal/network/gate"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/sandbox/isolation"
	"github.com/lockrun/lockrun/internal/sandbox/view"
	"github.com/lockrun/lockrun/internal/sandbox/why/lookups"
	"github.com/lockrun/lockrun/internal/sys/datadir"
)

// sandbox is what a call is judged against.
type sandbox struct {
	*isolation.Setup
	// onHost is set under --isolation landlock, where every path is the host's and only rules decide.
	onHost  bool
	rules   []landlock.PathRule
	gate    *gate.Gate
	lookups *lookups.Listener
	// hostHome is the caller's HOME, and ownDirs are lockrun's. They are real paths.
	hostHome string
	ownDirs  []string
	// repositories caches [findRepository] by directory.
	repositories map[string]repository
}

func newSandbox(setup *isolation.Setup, confinement isolation.Isolation) *sandbox {
	s := &sandbox{
		Setup: setup, onHost: confinement.Name() == policy.IsolationLandlock, gate: confinement.Gate(), lookups: confinement.Lookups(),
		repositories: map[string]repository{},
	}
	if home := setup.CallerVariable("HOME"); filepath.IsAbs(home) {
		s.hostHome = realPath(home)
	}
	for _, dir := range []string{datadir.Data(), datadir.Cache()} {
		if dir != "" {
			s.ownDirs = append(s.ownDirs, realPath(dir))
		}
	}
	if s.onHost {
		s.rules = confinement.Rulesets()[0].Paths
		for i, rule := range s.rules {
			if !rule.NoLinks {
				s.rules[i].Path = realPath(rule.Path)
			}
		}
	}
	return s
}

// realPath follows the links in a path of the host's, which need not exist.
func realPath(path string) string {
	var r hostpath.Resolver
	return r.ResolveMissing(filepath.Clean(path))
}

// grants reports whether a sandbox without namespaces has a Landlock right at a real path.
func (s *sandbox) grants(path string, right landlock.Access) bool {
	return slices.ContainsFunc(s.rules, func(rule landlock.PathRule) bool {
		return rule.Access&right == right && hostpath.Within(path, rule.Path)
	})
}

// shareAt returns the mount that shows the host's files at a path inside, or nil.
func (s *sandbox) shareAt(path string) *view.Mount {
	if m := s.View.Covering(path); m != nil && m.Source != "" && m.Kind != view.Private {
		return m
	}
	return nil
}

// toHost returns the host's name for a path inside, or the same name if it is in no share.
func (s *sandbox) toHost(path string) string {
	if m := s.shareAt(path); m != nil {
		return hostpath.Rebase(path, m.Dest, m.Source)
	}
	return path
}

// isWritable reports whether the sandbox lets a real path inside be changed, made or removed.
func (s *sandbox) isWritable(path string) bool {
	if s.onHost {
		return s.grants(path, landlock.WriteExisting)
	}
	m := s.View.Covering(path)
	if m == nil {
		return s.Root != nil
	}
	return m.Kind == view.Private || m.Kind == view.Write || m.Kind == view.Cow
}

// isOwnDir reports whether a directory inside, which is in no share, is the sandbox's own work or an image's, and not a
// mere stand-in for the host's directory of that name. What is missing from such a one has nothing to do with the host.
func (s *sandbox) isOwnDir(dir string) bool {
	if s.IsBox && hostpath.Within(dir, view.Workspace) {
		return true
	}
	leadsThrough := func(m view.Mount) bool { return hostpath.Within(m.Dest, dir) }
	if slices.ContainsFunc(s.View.Mounts, leadsThrough) || slices.ContainsFunc(s.View.Dirs, leadsThrough) {
		return false
	}
	return s.View.Covering(dir) != nil || slices.ContainsFunc(s.View.Dirs, func(m view.Mount) bool { return hostpath.Within(dir, m.Dest) })
}
