package namespaces

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/rootfs"
	"github.com/lockrun/lockrun/internal/sandbox/identity"
	"github.com/lockrun/lockrun/internal/sandbox/isolation"
	"github.com/lockrun/lockrun/internal/sandbox/store"
	"github.com/lockrun/lockrun/internal/sandbox/view"
)

// scratch describes the private space: all that the sandbox can write, apart from its --write paths.
func (s *sandbox) scratch() *rootfs.Scratch {
	links := slices.Concat(s.View.Links, s.View.Driver.Links(view.SettingsDir))
	scratch := &rootfs.Scratch{Size: s.Policy.Disk, Links: links, Files: s.configFiles(), Instance: s.IsBox}
	scratch.UID, scratch.GID, scratch.FixedLinks = s.User.UID, s.User.GID, s.linksToWritableFiles()
	if scratch.OverlayMounted = s.Follower.AddOverlay; len(s.covers)+len(s.View.Masked) > 0 {
		scratch.Placeholders, scratch.Covers = s.placeholders(), map[string]bool{}
		for _, c := range s.covers {
			scratch.Covers[c.Dest] = true
		}
	}
	for _, m := range s.View.Mounts {
		if m.IsPin || m.Tmpfs != nil && s.View.IsInShare(m.Dest) {
			if scratch.Covers == nil {
				scratch.Covers = map[string]bool{}
			}
			scratch.Covers[m.Dest] = true
		}
	}
	scratch.HasKeptDirs = s.Policy.Home != ""
	if s.Root == nil && s.Store.Dir == "" && len(s.Policy.Cow) == 0 {
		return scratch
	}
	scratch.Overlays, scratch.Stored = map[string]rootfs.Overlay{}, map[string]rootfs.Dir{}
	if s.Store.Dir != "" {
		scratch.Store = new(s.storedSource(s.Store.Dir))
	}
	if s.Store.Pool != "" {
		scratch.Pool = new(s.storedSource(string(s.Store.Pool)))
	}
	if s.IsBox && s.Policy.Memory > 0 {
		// Shared memory outlives the command that filled it, and must leave room for the one that empties it.
		scratch.Size = min(scratch.Size, s.Policy.Memory/2)
	}
	for _, m := range s.View.Mounts {
		switch {
		case m.Kind == view.Cow && s.Store.CopiesCow:
			scratch.Stored[m.Dest] = s.dirOwnedByUser(s.Store.CowLayer(m).Path, m.Mode)
		case m.Kind == view.Cow:
			overlay := s.overlayOn(s.dirOwnedByUser(s.Store.CowLayer(m).Path, m.Mode), m.Name)
			overlay.Lower, overlay.Refreshed = s.cowSource(m), s.IsBox || scratch.Placeholders[m.Dest] != nil
			scratch.Overlays[m.Dest] = overlay
		case s.hasSharedLayers(m):
			scratch.Overlays[m.Dest] = s.overlayOn(s.dirOwnedByUser(store.PrivateLayer(m.Name), m.Mode), m.Name)
		case m.Kind == view.Private && m.Name != "" && s.IsBox:
			scratch.Stored[m.Dest] = s.dirOwnedByUser(store.PrivateLayer(m.Name), m.Mode)
		}
	}
	if s.Root != nil {
		scratch.Overlays["/"] = s.rootOverlay(scratch.Files)
		for _, dir := range s.View.Dirs {
			made := s.dirOwnedByUser(dir.Dest, dir.Mode)
			made.ForceOwner = filepath.Dir(dir.Dest) == "/home"
			// Fedora's /root has mode 0550, which stops no root but one without capabilities.
			made.Writable = !s.InstallsPackages() || s.User.UID != 0
			scratch.Dirs = append(scratch.Dirs, made)
		}
	}
	return scratch
}

// overlayOn returns an overlay with this upper layer, and the shared layers that are beneath it. name is unique to it.
func (s *sandbox) overlayOn(upper rootfs.Dir, name string) rootfs.Overlay {
	return rootfs.Overlay{Upper: upper, Shared: s.Store.StackOf(upper.Path).Paths(), Work: store.WorkDir + "/" + name}
}

// hasSharedLayers reports whether a mount is a box's private directory that a fork or a rollback has made an overlay.
func (s *sandbox) hasSharedLayers(m view.Mount) bool {
	return m.Kind == view.Private && m.Name != "" && len(s.Store.StackOf(store.PrivateLayer(m.Name))) > 0
}

// linksToWritableFiles returns the host's links, such as ~/.vimrc, that lead to a file that is shared on its own.
// Saving by rename would replace only the sandbox's copy of such a link, and the content would be lost.
func (s *sandbox) linksToWritableFiles() (paths []string) {
	for _, m := range s.View.Mounts {
		if m.Kind != view.Write || m.Mode&unix.S_IFMT != unix.S_IFREG {
			continue
		}
		for _, link := range s.View.Links {
			if real, _ := filepath.EvalSymlinks(link.Path); real == m.Dest {
				paths = append(paths, link.Path)
			}
		}
	}
	return paths
}

func (s *sandbox) dirOwnedByUser(path string, mode uint32) rootfs.Dir {
	// The attempt that overlayfs refused may have made it, under other mappings.
	return rootfs.Dir{Path: path, Mode: mode & 0o1777, UID: s.User.UID, GID: s.User.GID, ForceOwner: s.User.HasUnmappedLayers}
}

// storedSource names a directory whose files have, on disk, the ids that the sandbox is to see.
func (s *sandbox) storedSource(dir string) specs.Mount {
	source := specs.Mount{Destination: dir, Source: dir, Options: []string{"bind", "nosuid", "nodev"}}
	if s.User.HasSpareIDs {
		source.Options = append(source.Options, "idmap", "private") // by the sandbox's own mappings
	}
	return source
}

func (s *sandbox) cowSource(m view.Mount) specs.Mount {
	source := s.storedSource(m.Source)
	if uid, gid, mapped := s.ownerToMap(m); mapped && s.User.HasSpareIDs {
		// The kernel copies up no file whose group the sandbox does not know.
		source.UIDMappings, source.GIDMappings = identity.MappingFor(uid, s.User.UIDs.ToHost(s.User.UID)), s.User.GIDs.Exchange(gid, s.User.GID)
	}
	return source
}

func (s *sandbox) rootOverlay(files []rootfs.File) rootfs.Overlay {
	overlay := s.overlayOn(rootfs.Dir{Path: store.RootLayer, Mode: 0o755}, "root")
	overlay.Lower = s.storedSource(s.Root.Dir)
	overlay.Upper.UID, overlay.Upper.GID = s.User.RootOwner()
	if overlay.Refreshed = s.IsBox && s.Root.Image == nil; s.Root.Image != nil {
		overlay.Layers = s.Root.Image.Layers
	}
	if !s.Root.HasForeignOwner || len(overlay.Shared) > 0 { // those layers have the directories already
		return overlay
	}
	written := []string{isolation.CgroupMountPoint, s.View.Workdir}
	for _, m := range slices.Concat(s.View.Mounts, s.View.Dirs) {
		written = append(written, m.Dest)
	}
	for _, file := range files {
		written = append(written, filepath.Dir(file.Path))
	}
	for _, path := range written {
		dir := ""
		for name := range strings.SplitSeq(path[1:], "/") {
			dir += "/" + name
			var stat unix.Stat_t
			if unix.Lstat(s.Root.Dir+dir, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFDIR {
				break
			}
			overlay.CopiedUp = append(overlay.CopiedUp, s.dirOwnedByUser(dir, stat.Mode))
		}
	}
	return overlay
}

// removeShareLinks makes way for the mounts of a box that has run without namespaces, where links stood in for them.
// A link that cannot be removed makes its mount fail, with the path's name.
func (s *sandbox) removeShareLinks() {
	if !s.IsBox || s.Root != nil {
		return
	}
	storeDir, err := os.OpenRoot(s.Store.Dir)
	if err != nil {
		return
	}
	defer storeDir.Close()
	remove := func(path string, isOurs func(target string) bool) {
		if outer := s.View.Covering(filepath.Dir(path)); outer != nil && outer.Kind == view.Private && outer.Name != "" {
			stored := store.PrivateLayer(outer.Name) + strings.TrimPrefix(path, outer.Dest)
			if target, err := storeDir.Readlink(stored); err == nil && isOurs(target) {
				_ = storeDir.Remove(stored)
			}
		}
	}
	for _, m := range s.View.Mounts {
		remove(m.Dest, func(target string) bool { return target == m.Source })
	}
	for _, link := range s.View.Links { // a fork has those that lead into the box that it was made from
		remove(link.Path, func(target string) bool { return hostpath.Within(target, filepath.Dir(s.Store.Dir)) })
	}
}
