package changes

import (
	"errors"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/sys/safejson"
)

var scanTree = jobAsCallerFirst("changes-scan", func(t *openTree, _ struct{}, _ []*os.File) (scanResult, error) { return t.scan() })

// scanResult is what a scan finds in a tree.
type scanResult struct {
	Steps []step `json:"steps"`
	// Spared are the paths that the sandbox could not see. Stays are those of them that its changes would have removed.
	Spared []safejson.Name `json:"spared,omitempty"`
	Stays  []safejson.Name `json:"stays,omitempty"`
}

type scanner struct {
	*openTree
	steps  []step
	budget fstree.Budget
	copier fstree.Copier
	// linkSources has, for each file with several names, a name that the host will have before the others are made.
	linkSources map[fstree.FileID]safejson.Name
	// possibleRenames indexes the steps whose files overlayfs copied up, although the host has no file of that name.
	// Either the sandbox renamed the file or the host deleted it.
	possibleRenames []int
	// displacedOwn has the files in shared layers that the sandbox has since deleted or replaced.
	displacedOwn []fstree.Entry
	// leftOut has what the copy lacked from the start.
	leftOut sparedPaths
	// stays has the left-out and ignored paths that the sandbox's changes would have removed.
	stays sparedPaths
	// newSpecials has the sockets and devices in the upper directory, which are never applied.
	newSpecials map[specialKey]bool
}

// specialKey is what a socket or a device still has after a rename.
type specialKey struct {
	fileType uint32
	mtime    fstree.Time
}

// dirPair is one directory as the sandbox left it and as the host has it. Either side may be missing.
type dirPair struct {
	path           string
	uppers, lowers fstree.Overlay
	// opaque says that the sandbox deleted whatever is not in uppers.
	opaque bool
	// beganInSandbox says that a shared layer has this directory, and that the host had none when that was made.
	beganInSandbox bool
	// hostChangedNames says that the host added or removed names here.
	hostChangedNames bool
	// hostMayHaveReplaced says that the host may have put another directory here or above. Its files would have old ctimes.
	hostMayHaveReplaced bool
}

// holderOfNew returns nil if the sandbox has no such directory.
func (d dirPair) holderOfNew(st step) *fstree.Dir {
	if d.uppers == nil {
		return nil
	}
	return d.uppers[st.Upper]
}

func (t *openTree) scan() (scanResult, error) {
	s := scanner{
		openTree: t, budget: fstree.Budget{MaxEntries: maxEntries}, linkSources: map[fstree.FileID]safejson.Name{},
		leftOut: sparedPaths{}, stays: sparedPaths{}, newSpecials: map[specialKey]bool{},
	}
	if t.manifest != nil {
		t.manifest.includeApplied(t.baseline)
		for _, path := range t.manifest.LeftOut {
			s.leftOut.add(string(path))
		}
	}
	top, _, err := t.lowers.Lstat("")
	if err == nil {
		err = s.scanDir(dirPair{uppers: t.uppers, lowers: t.lowers, hostChangedNames: s.hostChanged("", top), hostMayHaveReplaced: t.baseline.wasReplaced("", top)})
	}
	if err != nil {
		return scanResult{}, err
	}
	s.resolvePossibleRenames()
	s.spareRenamedSpecials()
	s.steps = s.stays.dropHarmfulDeletions(s.steps)
	for i, st := range s.steps {
		if source := s.linkSources[st.New.ID()]; st.New.Exists() && source != st.Path {
			s.steps[i].Link = source
		}
	}
	return scanResult{Steps: s.steps, Spared: slices.Concat(s.leftOut.sorted(), t.ignored.sorted()), Stays: s.stays.sorted()}, nil
}

func (s *scanner) hostChanged(path string, now fstree.Entry) bool {
	return s.baseline.hostChanged(path, now, s.since)
}

func (s *scanner) scanDir(dir dirPair) error {
	names, err := dir.uppers.Names()
	if err != nil {
		return fstree.ErrorAt(dir.path, err)
	}
	if dir.opaque {
		hidden, err := dir.lowers.Names()
		if s.ignoreUnreadable(err) != nil {
			return fstree.ErrorAt(dir.path, err)
		}
		names = fstree.MergeNames(names, hidden)
	}
	for _, name := range fstree.MergeNames(names, s.manifest.names(dir.path)) {
		if err := s.scanEntry(dir, name); err != nil {
			return err
		}
	}
	return nil
}

func (s *scanner) scanEntry(dir dirPair, name string) error {
	path := fstree.Join(dir.path, name)
	if s.ignored[path] {
		if old, _, _ := dir.lowers.Lstat(name); old.Exists() && dir.uppers == nil {
			s.stays.add(path)
		}
		return nil
	}
	copied := s.manifest.entry(dir.path, name)
	if applied := s.baseline.applied(path).Sandbox; applied != nil {
		copied = *applied
		if now, _, err := dir.uppers.Lstat(name); err == nil && !copied.Exists() && !now.Exists() {
			return nil // the deletion was applied, so what the host has there now is its own
		}
	}
	st, err := s.readBothSides(dir, name, path, copied)
	isOwn := dir.beganInSandbox
	if err == nil && len(dir.uppers) > 1 && len(s.lowers) == 1 {
		isOwn = s.noteEarlierVersions(dir.uppers, name) || isOwn
	}
	// What the sandbox deleted was its own, and the host has used the name since.
	if err != nil || !st.New.Exists() && (!st.Old.Exists() || isOwn && st.Conflict) {
		return fstree.ErrorAt(path, err)
	}
	if err := s.budget.Spend(path); err != nil {
		return fstree.ErrorAt(path, err)
	}
	if len(s.lowers) == 1 { // no other tree is ever applied
		if err := st.recordACLs(dir.holderOfNew(st), name); err != nil {
			return fstree.ErrorAt(path, err)
		}
	}
	// goneFromHost says that the sandbox started from a file which the host does not have at this path now.
	goneFromHost := !st.Old.Exists() && copied.Exists()
	if s.manifest == nil && !st.Old.Exists() && dir.hostChangedNames {
		if goneFromHost, err = dir.uppers.WasCopiedUp(name); s.ignoreUnreadable(err) != nil {
			return fstree.ErrorAt(path, err)
		}
	}
	if st.Old.IsDir() || st.New.IsDir() {
		st.Conflict = st.Conflict || goneFromHost
		dir.beganInSandbox = isOwn
		return s.addDir(dir, name, st, goneFromHost || copied.IsDir())
	}
	return fstree.ErrorAt(path, s.addFile(dir, name, st, goneFromHost))
}

// noteEarlierVersions looks at what the topmost version of a name hides in the shared layers. It reports whether
// the sandbox made the oldest of those itself. Overlayfs treats them like the host's files, but they cannot conflict.
func (s *scanner) noteEarlierVersions(uppers fstree.Overlay, name string) (beganInSandbox bool) {
	_, top, _ := uppers.Topmost(name)
	for _, layer := range uppers[top+1:] {
		e, _ := layer.Lstat(name) // without them, a change only counts as a conflict
		if !e.Exists() {
			continue
		} else if e.IsRegular() {
			s.displacedOwn = append(s.displacedOwn, e)
		}
		marks, err := layer.Xattrs(name, fstree.AllXattrs)
		beganInSandbox = err == nil && !e.IsWhiteout() && !marks.IsCopiedUp() && !marks.IsOpaque()
	}
	return beganInSandbox
}

// readBothSides begins the step for a path. If there is plainly nothing to do, the step has neither side.
// copied is the path's entry in the manifest, or what the sandbox had there when the path was applied.
func (s *scanner) readBothSides(dir dirPair, name, path string, copied fstree.Entry) (st step, err error) {
	st.Path = safejson.Name(path)
	if st.New, st.Upper, err = dir.uppers.Topmost(name); err != nil || s.manifest.provesUntouched(st.New, copied) {
		return step{}, err
	}
	if st.Old, st.Layer, err = dir.lowers.Lstat(name); s.ignoreUnreadable(err) != nil {
		return step{}, err
	}
	if st.Old.Exists() && !copied.Exists() && s.wasLeftOut(dir, path, st.Old) {
		if s.leftOut.add(path); dir.uppers == nil {
			s.stays.add(path)
		}
		st.Old = fstree.Entry{}
	}
	if st.Old.IsRegular() {
		st.Digest = s.baseline.digest(path)
	}
	st.Conflict = st.Old.Exists() && (dir.hostMayHaveReplaced || s.hostChanged(path, st.Old) || digestDiffers(st.Digest, dir.lowers[st.Layer], name))
	if seemsUntouched(st.New, copied) && (!st.Old.Exists() || st.Conflict) {
		return step{}, nil // the host has changed its file, so there is no original to compare with
	}
	if copied.Mode == st.New.Mode && st.Old.Type() == st.New.Type() {
		st.New.Mode = st.Old.Mode // the sandbox set no mode
	}
	if st.New.IsSpecial() {
		s.newSpecials[specialKey{st.New.Type(), st.New.Mtime}] = !st.New.IsWhiteout()
		if st.New.Type() == st.Old.Type() && !st.New.IsWhiteout() {
			return step{}, nil
		}
		st.New = fstree.Entry{}
	}
	return st, nil
}

// wasLeftOut reports whether a host's file that the manifest lacks was already there when the copy was made.
// An earlier release's manifest does not list such files, but they are older than the copy.
func (s *scanner) wasLeftOut(dir dirPair, path string, old fstree.Entry) bool {
	return s.manifest != nil && (s.leftOut.hasAtOrAbove(path) || !dir.hostMayHaveReplaced && !changedAfter(old, s.since))
}

// addFile adds the step for a path that is a directory on neither side, unless both sides are equal.
func (s *scanner) addFile(dir dirPair, name string, st step, goneFromHost bool) (err error) {
	same := st.Old.Mode == st.New.Mode && st.Old.Size == st.New.Size && st.Old.Target == st.New.Target
	if same && st.New.IsRegular() {
		if same, err = s.sameContent(dir.holderOfNew(st), dir.lowers[st.Layer], name, st.New.Size); err != nil {
			return err
		}
	}
	if s.recordLinkSource(st, same); same {
		return nil
	}
	if st.Conflict = st.Conflict || goneFromHost; goneFromHost && s.manifest == nil {
		s.possibleRenames = append(s.possibleRenames, len(s.steps))
	}
	s.steps = append(s.steps, st)
	return nil
}

// recordLinkSource prefers a name that the host has already, and otherwise takes the first.
func (s *scanner) recordLinkSource(st step, hostHasIt bool) {
	if !st.New.IsDir() && st.New.Links > 1 && (hostHasIt || s.linkSources[st.New.ID()] == "") {
		s.linkSources[st.New.ID()] = st.Path
	}
}

func (s *scanner) sameContent(upper, lower *fstree.Dir, name string, size int64) (bool, error) {
	before, err := lower.OpenFile(name)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, fstree.ErrReplaced) {
		return false, nil
	} else if err != nil {
		return false, s.ignoreUnreadable(err)
	}
	defer unix.Close(before)
	after, err := upper.OpenFile(name)
	if err != nil {
		return false, err
	}
	defer unix.Close(after)
	return s.copier.Equal(before, after, 0, size)
}

// addDir scans a path that is a directory on either side, and adds its step if that is needed.
// preexisting says that the sandbox did not make the directory.
func (s *scanner) addDir(parent dirPair, name string, st step, preexisting bool) (err error) {
	changed := st.Old.IsDir() && s.hostChanged(st.path(), st.Old)
	dir := dirPair{path: st.path(), opaque: parent.opaque || !st.New.IsDir(), hostChangedNames: changed, beganInSandbox: parent.beganInSandbox}
	// A change of a directory's entries hides an earlier rename, and then only the baseline's inodes tell.
	dir.hostMayHaveReplaced = parent.hostMayHaveReplaced || st.Old.IsMountPoint ||
		changed && (s.baseline.mayHaveMoved(dir.path, st.Old) || parent.hostChangedNames && s.baseline.wasReplaced(dir.path, st.Old))
	if st.New.IsDir() {
		if s.manifest != nil || !st.Old.IsDir() { // no mark in it is overlayfs's, or has anything to hide
			dir.uppers, err = parent.uppers.Enter(name)
		} else {
			dir.uppers, dir.opaque, err = parent.uppers.EnterUpper(name)
			dir.opaque = dir.opaque || parent.opaque
		}
		if err != nil {
			return fstree.ErrorAt(dir.path, err)
		}
		defer dir.uppers.Close()
	}
	if st.Old.IsDir() {
		if dir.lowers, err = parent.lowers.Enter(name); s.ignoreUnreadable(err) != nil {
			return fstree.ErrorAt(dir.path, err)
		}
		defer dir.lowers.Close()
		if !st.New.Exists() && s.leftOut[dir.path] { // the copy had the directory, but not its entries
			s.stays.add(dir.path)
		}
	}
	s.recordLinkSource(st, false)
	index := len(s.steps)
	s.steps = append(s.steps, st)
	if err := s.scanDir(dir); err != nil {
		return err
	}
	hasStepsBeneath := len(s.steps) > index+1
	switch {
	case !hasStepsBeneath && (st.isUnchangedDir() || !st.Old.IsDir() && (preexisting || s.ignored.hasAtOrBeneath(dir.path))):
		s.steps = s.steps[:index]
	case st.isUnchangedDir(), !st.New.IsDir() && st.Old.IsDir() && (hasStepsBeneath || s.baseline.applied(dir.path).Host.IsDir()):
		s.steps[index].Conflict = false // each entry is checked on its own
	}
	return nil
}

// sizeAndTime is what a file still has after a rename.
type sizeAndTime struct {
	size  int64
	mtime fstree.Time
}

func sizeAndTimeOf(e fstree.Entry) sizeAndTime { return sizeAndTime{e.Size, e.Mtime} }

// resolvePossibleRenames clears the conflict of each file that is a hard link, or that has the size and
// time of a host's file which the sandbox deleted or replaced.
func (s *scanner) resolvePossibleRenames() {
	if len(s.possibleRenames) == 0 {
		return
	}
	displaced := map[sizeAndTime]bool{}
	if s.baseline != nil {
		for _, old := range s.baseline.Displaced {
			displaced[sizeAndTimeOf(old)] = true
		}
	}
	for _, own := range s.displacedOwn {
		displaced[sizeAndTimeOf(own)] = true
	}
	for _, st := range s.steps {
		if st.Old.IsRegular() {
			displaced[sizeAndTimeOf(st.Old)] = true
		}
	}
	for _, index := range s.possibleRenames {
		st := &s.steps[index]
		st.Conflict = st.New.Links == 1 && !displaced[sizeAndTimeOf(st.New)]
	}
}

// spareRenamedSpecials keeps the host's sockets and devices that the sandbox renamed, since their new names are not applied.
func (s *scanner) spareRenamedSpecials() {
	for _, st := range s.steps {
		if st.Old.IsSpecial() && s.newSpecials[specialKey{st.Old.Type(), st.Old.Mtime}] {
			s.leftOut.add(st.path())
			s.stays.add(st.path())
		}
	}
}
