package sandbox

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/rootfs"
	"github.com/lockrun/lockrun/internal/sandbox/view"
)

// scratch describes what a sandbox with mounts can write, but for its --write paths.
func (s *sandbox) scratch() *rootfs.Scratch {
	scratch := &rootfs.Scratch{Size: s.policy.Disk, Links: s.view.Links, Files: s.configFiles(), Instance: s.store.lasting}
	scratch.UID, scratch.GID, scratch.FixedLinks = s.user.uid, s.user.gid, s.linksToWritableFiles()
	if scratch.OverlayMounted = s.host.addOverlay; len(s.host.covers)+len(s.view.Masked) > 0 {
		scratch.Placeholders, scratch.Covers = s.placeholders(), map[string]bool{}
		for _, c := range s.host.covers {
			scratch.Covers[c.Dest] = true
		}
	}
	if s.root == nil && s.store.dir == "" && len(s.policy.Cow) == 0 {
		return scratch
	}
	scratch.Overlays, scratch.Stored = map[string]rootfs.Overlay{}, map[string]rootfs.Dir{}
	if s.store.dir != "" {
		scratch.Store = new(s.storedSource(s.store.dir))
	}
	if s.store.lasting && s.policy.Memory > 0 {
		// Shared memory outlives the command that filled it, and must leave room for the one that empties it.
		scratch.Size = min(scratch.Size, s.policy.Memory/2)
	}
	for _, m := range s.view.Mounts {
		switch {
		case m.Kind == view.Cow && s.store.copies:
			scratch.Stored[m.Dest] = s.commandsDir(s.cowLayer(m).Path, m.Mode)
		case m.Kind == view.Cow:
			scratch.Overlays[m.Dest] = rootfs.Overlay{
				Lower: s.cowSource(m), Upper: s.commandsDir(s.cowLayer(m).Path, m.Mode), Work: "work/" + m.Name,
				Refreshed: s.store.lasting || scratch.Placeholders[m.Dest] != nil,
			}
		case m.Kind == view.Private && m.Name != "" && s.store.lasting:
			scratch.Stored[m.Dest] = s.commandsDir(privateLayer(m.Name), m.Mode)
		}
	}
	if s.root != nil {
		scratch.Overlays["/"] = s.rootOverlay(scratch.Files)
		for _, dir := range s.view.Dirs {
			made := s.commandsDir(dir.Dest, dir.Mode)
			made.Claim = filepath.Dir(dir.Dest) == "/home"
			// Fedora's /root has mode 0550, which stops no root but one without capabilities.
			made.Writable = !s.installsPackages() || s.user.uid != 0
			scratch.Dirs = append(scratch.Dirs, made)
		}
	}
	return scratch
}

// linksToWritableFiles returns the host's links, such as ~/.vimrc, that lead to a file that is shared on its own.
// Saving by rename would replace only the sandbox's copy of such a link, and the content would be lost.
func (s *sandbox) linksToWritableFiles() (paths []string) {
	for _, m := range s.view.Mounts {
		if m.Kind != view.Write || m.Mode&unix.S_IFMT != unix.S_IFREG {
			continue
		}
		for _, link := range s.view.Links {
			if real, _ := filepath.EvalSymlinks(link.Path); real == m.Dest {
				paths = append(paths, link.Path)
			}
		}
	}
	return paths
}

func (s *sandbox) commandsDir(path string, mode uint32) rootfs.Dir {
	return rootfs.Dir{Path: path, Mode: mode & 0o1777, UID: s.user.uid, GID: s.user.gid}
}

// storedSource names a directory whose files have, on disk, the ids that the sandbox is to see.
func (s *sandbox) storedSource(dir string) specs.Mount {
	source := specs.Mount{Destination: dir, Source: dir, Options: []string{"bind", "nosuid", "nodev"}}
	if s.user.spare {
		source.Options = append(source.Options, "idmap", "private") // by the sandbox's own mappings
	}
	return source
}

func (s *sandbox) cowSource(m view.Mount) specs.Mount {
	source := s.storedSource(m.Source)
	if uid, gid, mapped := s.ownerToMap(m); mapped {
		// The kernel copies up no file whose group the sandbox does not know.
		source.UIDMappings, source.GIDMappings = mappingFor(uid, s.user.uids.toHost(s.user.uid)), s.user.gids.exchange(gid, s.user.gid)
	}
	return source
}

func (s *sandbox) rootOverlay(files []rootfs.File) rootfs.Overlay {
	overlay := rootfs.Overlay{Lower: s.storedSource(s.root.dir), Upper: rootfs.Dir{Path: rootLayer, Mode: 0o755}, Work: "work/root"}
	overlay.Upper.UID, overlay.Upper.GID = s.user.top()
	if overlay.Refreshed = s.store.lasting && s.root.image == nil; s.root.image != nil {
		overlay.Layers = s.root.image.Layers
	}
	if !s.root.foreign {
		return overlay
	}
	written := []string{cgroupMountPoint, s.view.Workdir}
	for _, m := range slices.Concat(s.view.Mounts, s.view.Dirs) {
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
			if unix.Lstat(s.root.dir+dir, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFDIR {
				break
			}
			overlay.Raised = append(overlay.Raised, s.commandsDir(dir, stat.Mode))
		}
	}
	return overlay
}
