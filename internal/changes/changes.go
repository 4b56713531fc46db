// Package changes finds what a sandbox changed in a copy-on-write tree, and writes that back to the host.
//
// The tree is an overlay's upper directory, or a [Copy] where there can be no overlay. Start with scan.go, which turns
// a [Tree] into steps: one for each path that differs, and one for each directory above such a path. [List] and [Patch]
// print the steps. [Apply] stores them with the new content (keep.go), checks them against the host (check.go) and
// only then writes (write.go), so an apply that fails or is killed can be finished later (kept.go).
//
// A [Selection] splits the steps into a part and the rest (split.go). The rest stays in the kept set (keptpart.go) or in
// a box's tree (treepart.go). For a person, [Fold] shortens the list, and marks.go finds the files that the host would run.
//
// Every file is reached through package fstree, so no link is followed on either side.
package changes

import (
	"time"

	"github.com/lockrun/lockrun/internal/event"
)

// Tree is a directory as a sandbox left it. The sandbox must have ended or be frozen.
type Tree struct {
	// Lowers are what the sandbox started from, the top one first. They are either the host's directory,
	// by a path without links, or an image's layers, or none.
	Lowers []string
	// Upper is the upper directory of an overlay mounted with userxattr. The path may lead through /proc/self/fd.
	Upper string
	// Shared are read-only layers, the top one first, that lie beneath Upper and hold the sandbox's earlier changes.
	// A tree that has any can be applied only as a whole.
	Shared []string
	// Manifest, if set, is the file that [Copy] wrote. Upper is then that whole copy.
	Manifest string
	// Store, if set, is a directory above Upper and Manifest. No link beneath it is followed,
	// since a sandbox that shares a directory above it could have put one there.
	Store string
	// Dir is where the sandbox saw the tree.
	Dir string
	// Ignore lists the paths, relative to the top, that lockrun covered with mounts. They do not count as changes,
	// and neither do directories that hold nothing else. An apply never changes what the host has there.
	Ignore []string
	// Since is when the sandbox began to see Lowers, from [Now]. A later change on the host is a conflict.
	Since time.Time
	// Baseline, if set, reveals the host's changes that update no ctime. BaselineFile names a saved one, which may be missing.
	Baseline     *Baseline
	BaselineFile string
	// Repo is the top of the repository of --repo, or "". Whenever the changes are applied, they plant nothing there for git to run.
	Repo string
	// Events gets an [event.PathsLeftInPlace] from [List] and [Apply], and what [Apply] has disabled in Repo.
	Events event.Sink
	// Prefix is a relative path that [Patch] puts before each name, to tell several trees apart.
	Prefix string
	// Part is a relative path, if [Patch] is to show only the changes at or beneath it.
	Part string
}

// isShare reports whether the tree is a directory of the host's, and not an image or a private directory.
func (t Tree) isShare() bool { return len(t.Lowers) == 1 && t.Dir != "/" }

// name is the host's path for a share, and otherwise the sandbox's.
func (t Tree) name() string {
	if t.isShare() {
		return t.Lowers[0]
	}
	return t.Dir
}
