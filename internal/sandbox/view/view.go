// Package view decides which files a sandbox sees: the default of docs/sandbox.md, changed by a policy.
// It mounts nothing. Start reading at [Build]. A path that is called real has no symbolic links in it.
package view

import (
	"cmp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/rootfs"
)

// Kind is why a path is in the view. Of two mounts at one place, the later kind wins.
type Kind int

// The kinds of mount.
const (
	System    Kind = iota // the host's programs and their configuration
	Toolchain             // found through the caller's PATH
	Private               // scratch space
	Cwd                   // the working directory
	Write
	Cow
	Read
	Hidden
)

// Mount is one path in the view.
type Mount struct {
	Kind Kind
	// Source is the host's path, without links. Private space has one only if it is kept there, as with --home.
	Source string
	Dest   string
	// Mode, UID and GID are the source's, except for system paths.
	Mode, UID, GID uint32
	// Name identifies a private directory or a copy-on-write share in the store.
	Name string
	// Protected is set if it is read-only or hidden because it is lockrun's own, not because the policy says so.
	Protected bool
	// ByPattern and ForGit are set for a cover that a pattern, or --repo, has asked for.
	ByPattern, ForGit bool
	// StandIn is the path inside of a link that is mounted instead of the source, and leads to a private copy.
	StandIn string
	// IsPin is set for a directory of a writable share that is a mount only so that it cannot be renamed.
	IsPin bool
	// ByDevice is set for a node that --device or --gpu gives. Its kind is Write.
	ByDevice bool
	// Tmpfs is set for the private space of --tmpfs.
	Tmpfs *policy.Tmpfs
}

// IsKept reports whether it is private space in a directory of the host's.
func (m Mount) IsKept() bool { return m.Kind == Private && m.Source != "" }

// IsDir reports whether the source is a directory.
func (m Mount) IsDir() bool { return m.Mode&unix.S_IFMT == unix.S_IFDIR }

// IsDevice reports whether the source is a device node.
func (m Mount) IsDevice() bool {
	return m.Mode&unix.S_IFMT == unix.S_IFCHR || m.Mode&unix.S_IFMT == unix.S_IFBLK
}

func (m Mount) showsHost() bool { return m.Kind != Private && m.Kind != Hidden }

func (m Mount) isWritable() bool { return m.Kind == Write || m.Kind == Cow }

// View is a sandbox's files.
type View struct {
	// Mounts come in an order in which they can be made.
	Mounts []Mount
	// Dirs are the private space of a sandbox whose root is writable, and so needs no mounts for it.
	Dirs []Mount
	// Masked are the hidden parts of such a root.
	Masked  []string
	Links   []rootfs.Link
	Home    string
	Workdir string
	// ToolchainEnv has the variables that tell toolchains where they are.
	ToolchainEnv []string
	// PartlyShared are directories without links that are shared around a credentials file.
	PartlyShared []string
	// UVPythonDir holds uv's Pythons, if they are shared one by one.
	UVPythonDir string
	// SystemGitConfig is where the git on PATH has that, or "" for the usual place.
	SystemGitConfig string
	// WithholdsSigningKey is set if git is configured to sign but has no key. It then leaves an [UnsignedMarker].
	WithholdsSigningKey bool
	// Events are warnings to emit before the command starts.
	Events []event.Event
	// UnsharedCwd is the working directory, if it is too broad to share and nothing in it was asked for.
	UnsharedCwd string
	// CwdHoldsHome is set if that directory is the caller's HOME, or above it.
	CwdHoldsHome bool

	// PatternShares are those of a box in which a pattern can come to match more.
	PatternShares []Mount

	// Driver is what comes with the devices.
	Driver Driver

	settings       settings
	patterns       patterns
	coveredMatches map[Match]bool
	// namedCovers are the paths that were covered for a pattern or for git, with their links.
	namedCovers []namedCover
}

type namedCover struct {
	kind Kind
	path string
}

// Caller is what the view takes from whoever runs lockrun.
type Caller struct {
	Cwd    string
	Getenv func(string) string
	// Command is the program and its arguments, whose toolchains are looked for too.
	Command []string
	// Environ is for the names of the caller's variables.
	Environ []string
	// Protect lists lockrun's own directories, which no share makes writable.
	Protect []string
	// Conceal lists those that no share shows.
	Conceal []string
	// CacheDir is where the listings of large trees are kept, or "". It is among Protect.
	CacheDir string
	// PresetDir is where the caller's own presets are, or "".
	PresetDir string
	// KeptHome is the real path of the directory for --home, or "".
	KeptHome string
	// Repo is set for --repo.
	Repo *Repo
	// Root is the sandbox's own root filesystem, or nil for the host's system.
	Root Root
	// Box is set for a box, which has a workspace in place of the caller's working directory.
	Box bool
	// IsRestored is set for a box that has been made already.
	IsRestored bool
	// Pinned, if set, is where each path led when a box was created. See [Pin].
	Pinned map[string]string
	// Accepted is the policy that a box already has. Its covers are not judged again, so that it starts whatever paths have come or gone.
	Accepted policy.Policy
	// HideSockets is set if Landlock cannot stop connections to sockets in the working directory.
	HideSockets bool
}

// Root is an image or a --rootfs.
type Root interface {
	// Resolve follows a path's links inside the root. It returns "" if the path does not exist.
	Resolve(path string) string
	// Workdir returns the image's working directory, or "".
	Workdir() string
}

type builder struct {
	View
	hostpath.Resolver
	policy policy.Policy
	caller Caller
	// hostHome is the caller's HOME without links, or "".
	hostHome string
	// pathDirs are those of PATH that hold toolchains, without links.
	pathDirs []string
	// hidden is the result of hiddenPaths.
	hidden []string
}

// Build works out the view. home is where the private HOME goes, or "" for the caller's own path.
func Build(p policy.Policy, caller Caller, home string) (*View, error) {
	b := &builder{policy: p, caller: caller, Resolver: hostpath.Resolver{SizeHint: 128}}
	if err := b.addShares(); err != nil {
		return nil, err
	}
	b.chooseHome(home)
	b.addPrivate()
	b.addCwd()
	if err := b.compilePatterns(); err != nil {
		return nil, err
	}
	if err := b.addKeptHome(); err != nil {
		return nil, err
	}
	b.hidden = b.hiddenPaths()
	if caller.Root == nil {
		b.addSystem()
		b.addToolchains()
	}
	if err := b.addDevices(); err != nil {
		return nil, err
	}
	if err := b.addNetworkFiles(); err != nil {
		return nil, err
	}
	b.addGitSettings()
	b.addCACertificates()
	b.addPrompt()
	b.sortAndPrune()
	if err := b.addTmpfsDirs(); err != nil {
		return nil, err
	}
	if err := b.restrict(); err != nil {
		return nil, err
	}
	if caller.Repo != nil {
		b.ignoreHiddenFiles()
	}
	b.addSettingsMount()
	b.sortAndPrune()
	b.Links = slices.DeleteFunc(b.Links, func(link rootfs.Link) bool {
		cover := b.Covering(link.Path)
		return cover != nil && (cover.Kind != Private || cover.Dest == link.Path)
	})
	if err := b.clearKeptHome(); err != nil {
		return nil, err
	}
	return &b.View, b.chooseWorkdir()
}

// Covering returns the mount that a path inside belongs to, or nil for the bare root.
func (v *View) Covering(inside string) *Mount {
	var deepest *Mount
	for i := range v.Mounts {
		if m := &v.Mounts[i]; hostpath.Within(inside, m.Dest) && (deepest == nil || len(m.Dest) >= len(deepest.Dest)) {
			deepest = m
		}
	}
	return deepest
}

// Shows reports whether a host path without links can be seen at the same place inside.
func (v *View) Shows(real string) bool {
	cover := v.Covering(real)
	return cover != nil && cover.showsHost() && cover.Source == cover.Dest
}

// Governs reports whether the view shows a real host path, hides it on request, or puts something
// of its own in that place.
func (v *View) Governs(real string) bool {
	return hostpath.WithinAny(real, "/proc", "/dev", "/etc/passwd", "/etc/group", "/etc/hosts") ||
		slices.ContainsFunc(v.Mounts, func(m Mount) bool {
			return hostpath.Within(m.Dest, real) || m.Kind != Private && (hostpath.Within(real, m.Source) || hostpath.Within(real, m.Dest))
		})
}

// add puts a host path in the view at dest, or at its real path if dest is "". The links that lead there are then added too.
func (b *builder) add(kind Kind, path, dest string) (Mount, error) {
	real, links, err := b.Resolve(path)
	if err != nil {
		return Mount{}, err
	}
	m := Mount{Kind: kind, Source: real, Dest: dest}
	if kind != System {
		if err := m.stat(); err != nil {
			return m, err
		}
	}
	if dest == "" {
		m.Dest = real
		b.addLinks(links)
	}
	b.Mounts = append(b.Mounts, m)
	return m, nil
}

func (m *Mount) stat() error {
	var stat unix.Stat_t
	err := unix.Stat(m.Source, &stat)
	m.Mode, m.UID, m.GID = stat.Mode, stat.Uid, stat.Gid
	return err
}

func (b *builder) addLinks(links []rootfs.Link) {
	for _, link := range links {
		if !slices.Contains(b.Links, link) {
			b.Links = append(b.Links, link)
		}
	}
}

func (b *builder) warn(warning event.Event) {
	if !slices.Contains(b.Events, warning) {
		b.Events = append(b.Events, warning)
	}
}

// sortAndPrune orders the mounts, outer before inner, and drops those that another replaces or already shows.
func (b *builder) sortAndPrune() {
	slices.SortStableFunc(b.Mounts, func(x, y Mount) int {
		return cmp.Or(cmp.Compare(len(x.Dest), len(y.Dest)), strings.Compare(x.Dest, y.Dest), cmp.Compare(y.Kind, x.Kind))
	})
	all := slices.CompactFunc(b.Mounts, func(x, y Mount) bool { return x.Dest == y.Dest })
	b.Mounts = make([]Mount, 0, len(all))
	for _, m := range all {
		if m.Kind <= Cwd && m.Tmpfs == nil && !m.IsKept() {
			// A default mount is dropped if an enclosing share shows the same place. The exceptions are
			// private space and the working directory inside a system or toolchain directory.
			if outer := b.Covering(m.Dest); outer != nil && outer.showsHost() && (outer.Kind >= Cwd || m.Kind < Private) {
				continue
			}
		}
		b.Mounts = append(b.Mounts, m)
	}
}
