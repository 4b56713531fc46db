package store

import (
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/lockrun/lockrun/internal/changes"
	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/sandbox/view"
)

// Layer is the directory of a store that holds what a sandbox wrote beneath one path. A box keeps these in its record.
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

// Tree returns what is needed to read the layer's changes. imageLayers lie beneath the layer for "/".
func (l Layer) Tree(storeDir string, imageLayers []string, since time.Time) changes.Tree {
	tree := changes.Tree{Store: storeDir, Upper: storeDir + "/" + l.Path, Dir: l.Inside, Ignore: l.Covered, Since: since}
	switch {
	case l.Host != "":
		share, _, _ := strings.Cut(strings.TrimPrefix(l.Path, CowDir+"/"), "/")
		tree.Lowers, tree.BaselineFile = []string{l.Host}, baselineFile(storeDir, share)
	case l.Inside == "/":
		tree.Lowers = imageLayers
	}
	if l.Manifest != "" {
		tree.Manifest = storeDir + "/" + l.Manifest
	}
	return tree
}

// CowLayer returns the layer of a --cow share.
func (s *Store) CowLayer(m view.Mount) Layer {
	layer := Layer{Inside: m.Dest, Host: m.Source, Path: CowDir + "/" + m.Name + "/" + cowUpperName}
	if s.CopiesCow { // under the directory's own name, which tools take for the project's
		layer.Path = CowDir + "/" + m.Name + "/copy/" + filepath.Base(m.Source)
		layer.Manifest = CowDir + "/" + m.Name + "/manifest"
	}
	return layer
}

// Beneath returns those paths that are in a directory, relative to it, as a [Layer] lists them.
func Beneath(dir string, paths []string) (relative []string) {
	for _, path := range paths {
		if path != dir && hostpath.Within(path, dir) {
			relative = append(relative, strings.TrimPrefix(path[len(dir):], "/"))
		}
	}
	slices.Sort(relative)
	return slices.Compact(relative)
}
