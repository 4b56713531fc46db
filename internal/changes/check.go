package changes

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/sys/procfd"
)

// hostTree is an open directory of the host's, with the steps to apply to it.
type hostTree struct {
	treePlan
	set    *keptSet
	top    *fstree.Dir
	cursor *fstree.Cursor
	// resumed says that an earlier apply of this set has begun to write.
	resumed bool
	// unlocksDirs says that read-only directories are made writable while they are open. Root has no need of that.
	unlocksDirs bool
	// topPerm is what the top had when it was opened. relockTop says that a killed apply had unlocked it.
	topPerm   uint32
	relockTop bool
	// found is what check saw at each step's path, and done says whether that was already the step's result.
	found []fstree.Entry
	done  []bool
	// contentOf has the number of the kept content that a host's file with several names is known to hold.
	contentOf map[fstree.FileID]int
	copier    fstree.Copier
	syncer    fstree.Syncer
}

func openHostTree(s *keptSet, tree treePlan) (*hostTree, error) {
	file, err := openShare(string(tree.Dir))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	top, err := fstree.Lstat(int(file.Fd()), "")
	if err != nil {
		return nil, err
	}
	h := &hostTree{treePlan: tree, set: s, resumed: s.started(), unlocksDirs: os.Geteuid() != 0, topPerm: top.Perm(), contentOf: map[fstree.FileID]int{}}
	var options fstree.Options
	if h.unlocksDirs {
		options.UnlockDirs = fstree.ToModify
	}
	if h.top, err = fstree.DirFromFD(int(file.Fd()), options); err != nil {
		return nil, err
	}
	h.cursor = fstree.NewCursor(h.top)
	return h, nil
}

func (h *hostTree) close() {
	h.cursor.Close()
	if h.relockTop {
		_ = unix.Chmod(procfd.Path(h.top.FD()), h.topPerm&^0o777|h.Mode)
	}
	_ = h.top.Close()
}

func (h *hostTree) absolute(path string) string { return filepath.Join(string(h.Dir), path) }

func (h *hostTree) errorAt(path string, err error) error {
	if err == nil {
		return nil
	}
	return fstree.ErrorAt(h.absolute(path), err)
}

// temporaryName is the name under which each file is made, in its own directory, before it is renamed into place.
func (h *hostTree) temporaryName() string { return ".lockrun-" + h.set.id }

// check returns the conflicts, or an error if a step is certain to fail.
func (h *hostTree) check() (conflicts []string, err error) {
	spared, err := h.findSpared()
	if err != nil {
		return nil, err
	}
	h.Steps = spared.dropHarmfulDeletions(h.Steps)
	h.found, h.done = make([]fstree.Entry, len(h.Steps)), make([]bool, len(h.Steps))
	planned := make(map[string]bool, len(h.Steps))
	for _, st := range h.Steps {
		planned[st.path()] = true
	}
	for i, st := range h.Steps {
		parent, name, now, err := h.cursor.Lstat(st.path())
		if err == nil {
			h.found[i] = now
			h.done[i], err = h.hasResult(st, parent, name, now)
		}
		if err == nil && !h.done[i] {
			if spared.blocks(st, now) {
				return nil, h.newBlockedError(spared, st.path())
			}
			if st.Conflict || !h.isStartingState(st, now) || now.IsRegular() && digestDiffers(st.Digest, parent, name) {
				conflicts = append(conflicts, h.absolute(st.path()))
			}
			err = checkPermitted(st, parent, now)
		}
		if err == nil && now.IsDir() && st.Old.IsDir() && !st.New.IsDir() { // the host may have added to a directory that is to go
			var names []string
			names, err = namesIn(parent, name)
			for _, name := range names {
				if path := fstree.Join(st.path(), name); !planned[path] && name != h.temporaryName() {
					conflicts = append(conflicts, h.absolute(path))
				}
			}
		}
		if err != nil {
			return nil, h.errorAt(st.path(), err)
		}
	}
	return conflicts, nil
}

func namesIn(parent *fstree.Dir, name string) ([]string, error) {
	d, err := parent.Enter(name)
	if err != nil {
		return nil, err
	}
	defer func() { _ = d.Close() }()
	return d.Names()
}

// hasResult reports whether the host's entry, now, is already what a step would make.
func (h *hostTree) hasResult(st step, parent *fstree.Dir, name string, now fstree.Entry) (bool, error) {
	switch {
	case now.Type() != st.New.Type():
		return false, nil
	case now.IsDir():
		return st.isUnchangedDir() || safePerm(now) == safePerm(st.New), nil
	case now.Perm() != safePerm(st.New) || now.Target != st.New.Target:
		return false, nil
	case !now.IsRegular():
		return true, nil
	case now.Size != st.New.Size:
		return false, nil
	case h.contentOf[now.ID()] == st.Content:
		return true, nil
	}
	present, err := parent.OpenFile(name)
	if errors.Is(err, unix.EACCES) { // a killed apply may have made a file that its owner cannot read
		return h.resumed && now.Mtime == st.New.Mtime && now.Inode != st.Old.Inode, nil
	} else if err != nil {
		return false, err
	}
	defer unix.Close(present)
	kept, err := h.set.openContent(st)
	if err != nil {
		return false, err
	}
	defer unix.Close(kept)
	same, err := h.copier.Equal(present, kept, 0, now.Size)
	if same && now.Links > 1 {
		h.contentOf[now.ID()] = st.Content
	}
	return same, err
}

// isStartingState reports whether the host has what a step starts from, or what a killed apply would have left of it.
func (h *hostTree) isStartingState(st step, now fstree.Entry) bool {
	switch perm := safePerm(now); {
	case now.IsDir() && st.Old.IsDir():
		return !st.New.IsDir() || perm == safePerm(st.Old) || perm == safePerm(st.Old)|fstree.ToModify || h.resumed && perm == safePerm(st.New)|fstree.ToModify
	case now.IsDir():
		return h.resumed && st.New.IsDir()
	case !now.Exists() && st.Old.Exists():
		return h.resumed && st.Old.IsDir() != st.New.IsDir()
	}
	return isUnchanged(now, st.Old)
}

// isUnchanged reports whether nothing was done to a file since it was seen as earlier. It allows for a new ctime
// if the link count changed too, since an apply itself adds and removes a file's other names.
func isUnchanged(now, earlier fstree.Entry) bool {
	// An earlier release stored a time after 2262 as Nano returns it.
	return now.Mode == earlier.Mode && now.Inode == earlier.Inode && now.Size == earlier.Size && now.Mtime.Nano() == earlier.Mtime.Nano() &&
		(now.Ctime == earlier.Ctime || now.Links != earlier.Links && earlier.Links > 1)
}

// checkPermitted fails if the kernel would refuse a step. parent is nil if the directory is yet to be made.
func checkPermitted(st step, parent *fstree.Dir, now fstree.Entry) error {
	switch {
	case parent == nil:
		return nil
	case now.IsDir() && st.New.IsDir():
		if uid := os.Geteuid(); uid != 0 && uid != int(now.UID) {
			return errors.New("only its owner can change its mode")
		}
		return nil
	case now.IsMountPoint:
		return errors.New("it is a mount point, which cannot be removed or replaced")
	}
	if err := unix.Faccessat(parent.FD(), ".", unix.W_OK|unix.X_OK, unix.AT_EACCESS); err != nil {
		return fmt.Errorf("its directory cannot be written: %w", err)
	}
	return nil
}
