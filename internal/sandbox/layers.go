package sandbox

import (
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/lockrun/lockrun/internal/changes"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/sandbox/view"
)

// Layer is one directory of a store, which holds what a sandbox wrote somewhere. A box keeps these in its record.
type Layer struct {
	// Inside is where the sandbox sees it.
	Inside string `json:"inside"`
	// Host is the directory of a --cow share.
	Host string `json:"host,omitempty"`
	// Path is relative to the store. So is Manifest, which a --cow share has if Path is a whole copy of it.
	Path     string `json:"path"`
	Manifest string `json:"manifest,omitempty"`
	// Covered are the mount points and links that lockrun put in it, and Made the directories.
	// Both are relative to its top.
	Covered []string `json:"covered,omitempty"`
	Made    []string `json:"made,omitempty"`
}

// FilesDir is the part of a store that holds its layers.
const FilesDir = "files"

// CowDir is the part of that for --cow shares.
const CowDir = FilesDir + "/cow"

const rootLayer = FilesDir + "/root"

func privateLayer(name string) string { return FilesDir + "/" + name }

// Tree returns what is needed to read the layer's changes. root is the root filesystem's own layers.
func (l Layer) Tree(store string, root []string, since time.Time) changes.Tree {
	tree := changes.Tree{Store: store, Upper: store + "/" + l.Path, Dir: l.Inside, Ignore: l.Covered, Since: since}
	switch {
	case l.Host != "":
		share, _, _ := strings.Cut(strings.TrimPrefix(l.Path, CowDir+"/"), "/")
		tree.Lowers, tree.BaselineFile = []string{l.Host}, baselineFile(store, share)
	case l.Inside == "/":
		tree.Lowers = root
	}
	if l.Manifest != "" {
		tree.Manifest = store + "/" + l.Manifest
	}
	return tree
}

func (s *sandbox) cowLayer(m view.Mount) Layer {
	layer := Layer{Inside: m.Dest, Host: m.Source, Path: CowDir + "/" + m.Name + "/upper"}
	if s.store.copies { // under the directory's own name, which tools take for the project's
		layer.Path = CowDir + "/" + m.Name + "/copy/" + filepath.Base(m.Source)
		layer.Manifest = CowDir + "/" + m.Name + "/manifest"
	}
	return layer
}

// layers lists the sandbox's layers.
func (s *sandbox) layers() (layers []Layer) {
	covered := []string{"/proc", "/dev", cgroupMountPoint}
	if s.isolation.name() == policy.IsolationLandlock {
		covered = append(covered, s.view.Home+"/.gitconfig")
	}
	for _, m := range s.view.Mounts {
		covered = append(covered, m.Dest)
		switch {
		case m.Kind == view.Cow:
			layers = append(layers, s.cowLayer(m))
		case m.Kind == view.Private && m.Name != "" && s.store.lasting:
			layers = append(layers, Layer{Inside: m.Dest, Path: privateLayer(m.Name)})
		}
	}
	for _, link := range s.view.Links {
		covered = append(covered, link.Path)
	}
	for _, file := range s.configFiles() {
		covered = append(covered, file.Path)
	}
	made := []string{s.view.Workdir}
	for _, dir := range s.view.Dirs {
		made = append(made, dir.Dest)
	}
	if s.root != nil {
		layers = append(layers, Layer{Inside: "/", Path: rootLayer})
	}
	for i, layer := range layers {
		layers[i].Covered = beneath(layer.Inside, covered)
		if layer.Host == "" {
			layers[i].Made = beneath(layer.Inside, made)
		} else if s.isolation.name() == policy.IsolationLandlock { // nothing is mounted on the copy
			layers[i].Covered = beneath(layer.Inside, s.protectedPaths())
		}
	}
	return layers
}

func (s *sandbox) protectedPaths() (paths []string) {
	for _, m := range s.view.Mounts {
		if m.Protected {
			paths = append(paths, m.Dest)
		}
	}
	return paths
}

// beneath returns those paths that are in a directory, relative to it.
func beneath(dir string, paths []string) (relative []string) {
	for _, path := range paths {
		if path != dir && view.Within(path, dir) {
			relative = append(relative, strings.TrimPrefix(path[len(dir):], "/"))
		}
	}
	slices.Sort(relative)
	return slices.Compact(relative)
}
