package changes

import (
	"errors"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sys/textfile"
)

var scanTree = reader("changes-scan", func(s *source, _ struct{}, _ []*os.File) (findings, error) { return s.scan() })

type scanner struct {
	*source
	steps []step
	spent budget
	// firstNames has, for each file with several names, one that is in place before the others are made.
	firstNames map[identity]textfile.Name
	// orphans are the steps whose files overlayfs copied up, though the host has none of that name.
	orphans []int
	// unseen is what the copy left out.
	unseen spared
	// stays has the unseen and ignored paths that the sandbox's changes would have removed.
	stays spared
	// unapplied has the format and time of each new socket or device.
	unapplied map[[2]int64]bool
}

// place is one directory on both sides.
type place struct {
	path   string
	upper  *dir
	lowers stack
	// opaque says that what is not in upper is gone.
	opaque bool
	// entriesChanged says that the host added or removed names here, and moved that it may have put
	// another directory here or above, whose files would have old ctimes.
	entriesChanged, moved bool
}

func (s *source) scan() (findings, error) {
	sc := scanner{source: s, firstNames: map[identity]textfile.Name{}, unseen: spared{}, stays: spared{}, unapplied: map[[2]int64]bool{}}
	if s.copied != nil {
		for _, path := range s.copied.LeftOut {
			sc.unseen.add(string(path))
		}
	}
	top, _, err := s.lowers.look("")
	if err == nil {
		err = sc.directory(place{upper: s.upper, lowers: s.lowers, entriesChanged: top.changedAfter(s.since), moved: s.baseline.hadAnother("", top)})
	}
	if err != nil {
		return findings{}, err
	}
	sc.judgeOrphans()
	sc.spareMovedSpecials()
	sc.steps = sc.stays.keep(sc.steps)
	for i, st := range sc.steps {
		if first := sc.firstNames[st.New.identity()]; st.New.exists() && first != st.Path {
			sc.steps[i].Link = first
		}
	}
	return findings{Steps: sc.steps, Spared: slices.Concat(sc.unseen.paths(), s.ignored.paths()), Stays: sc.stays.paths()}, nil
}

func (s *scanner) directory(p place) error {
	names, err := p.upper.names()
	if err != nil {
		return at(p.path, err)
	}
	if p.opaque {
		hidden, err := p.lowers.names()
		if s.excuse(err) != nil {
			return at(p.path, err)
		}
		names = union(names, hidden)
	}
	for _, name := range union(names, s.copied.names(p.path)) {
		if err := s.entry(p, name); err != nil {
			return err
		}
	}
	return nil
}

func (s *scanner) entry(p place, name string) (err error) {
	path := join(p.path, name)
	if s.ignored[path] {
		if old, _, _ := p.lowers.look(name); old.exists() && p.upper == nil {
			s.stays.add(path)
		}
		return nil
	}
	st := step{Path: textfile.Name(path)}
	if st.New, err = p.upper.look(name); err != nil {
		return at(path, err)
	}
	began := s.copied.look(p.path, name)
	if s.copied.vouchesFor(st.New, began) {
		return nil
	}
	if st.Old, st.Layer, err = p.lowers.look(name); s.excuse(err) != nil {
		return at(path, err)
	}
	if s.wasLeftOut(p, path, st.Old, began) {
		if s.unseen.add(path); p.upper == nil {
			s.stays.add(path)
		}
		st.Old = node{}
	}
	if st.Old.isFile() {
		st.Digest = s.baseline.digest(path)
	}
	st.Conflict = st.Old.exists() && (p.moved || st.Old.changedAfter(s.since) || differsFrom(st.Digest, p.lowers[st.Layer], name))
	if seemsUntouched(st.New, began) && (!st.Old.exists() || st.Conflict) {
		return nil // the host's file is no longer fit to compare with
	}
	if began.Mode == st.New.Mode && st.Old.format() == st.New.format() {
		st.New.Mode = st.Old.Mode // the sandbox set no mode
	}
	if st.New.isSpecial() {
		s.unapplied[[2]int64{int64(st.New.format()), st.New.Mtime}] = !st.New.isWhiteout()
		if st.New.format() == st.Old.format() && !st.New.isWhiteout() {
			return nil
		}
		st.New = node{}
	}
	if !st.Old.exists() && !st.New.exists() {
		return nil
	}
	if err := s.spent.spend(path); err != nil {
		return at(path, err)
	}
	if len(s.lowers) == 1 { // no other tree is applied
		if err := st.noteACLs(p.upper, name); err != nil {
			return at(path, err)
		}
	}
	lost := !st.Old.exists() && began.exists()
	if s.copied == nil && !st.Old.exists() && p.entriesChanged {
		if _, lost, err = overlayMark(p.upper, name, "origin"); s.excuse(err) != nil {
			return at(path, err)
		}
	}
	if st.Old.isDir() || st.New.isDir() {
		st.Conflict = st.Conflict || lost
		return s.descend(p, name, st, lost || began.isDir())
	}
	return at(path, s.leaf(p, name, st, lost))
}

// wasLeftOut says whether the host had a path that the copy lacked from the start. The manifest of an
// earlier release does not list those, but they are older than the copy.
func (s *scanner) wasLeftOut(p place, path string, old, began node) bool {
	return s.copied != nil && old.exists() && !began.exists() && (s.unseen.covers(path) || !p.moved && !old.changedAfter(s.since))
}

// spareMovedSpecials keeps the sockets and devices that the sandbox renamed, since their new names are not applied.
func (s *scanner) spareMovedSpecials() {
	for _, st := range s.steps {
		if st.Old.isSpecial() && s.unapplied[[2]int64{int64(st.Old.format()), st.Old.Mtime}] {
			s.unseen.add(st.path())
			s.stays.add(st.path())
		}
	}
}

// leaf takes a path that is a directory on neither side. If lost, the sandbox found a file that the host now lacks.
func (s *scanner) leaf(p place, name string, st step, lost bool) (err error) {
	same := st.Old.Mode == st.New.Mode && st.Old.Size == st.New.Size && st.Old.Target == st.New.Target
	if same && st.New.isFile() {
		if same, err = s.sameContent(p.upper, p.lowers[st.Layer], name, st.New.Size); err != nil {
			return err
		}
	}
	if s.noteName(st, same); same {
		return nil
	}
	if st.Conflict = st.Conflict || lost; lost && s.copied == nil {
		s.orphans = append(s.orphans, len(s.steps))
	}
	s.steps = append(s.steps, st)
	return nil
}

func (s *scanner) noteName(st step, inPlace bool) {
	if !st.New.isDir() && st.New.Links > 1 && (inPlace || s.firstNames[st.New.identity()] == "") {
		s.firstNames[st.New.identity()] = st.Path
	}
}

func (s *scanner) sameContent(upper, lower *dir, name string, size int64) (bool, error) {
	before, err := lower.open(name)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, errNotFile) {
		return false, nil
	} else if err != nil {
		return false, s.excuse(err)
	}
	defer before.Close()
	after, err := upper.open(name)
	if err != nil {
		return false, err
	}
	defer after.Close()
	return equalContent(before, after, size)
}

// descend takes a path that is a directory on either side. If found, the sandbox did not make it.
func (s *scanner) descend(p place, name string, st step, found bool) (err error) {
	changed := st.Old.isDir() && st.Old.changedAfter(s.since)
	child := place{path: st.path(), opaque: p.opaque || !st.New.isDir(), entriesChanged: changed}
	// A rename changes the parent and sets the ctime alone, but a later change of entries hides that.
	child.moved = p.moved || st.Old.isMount ||
		changed && (st.Old.Ctime != st.Old.Mtime || p.entriesChanged && s.baseline.hadAnother(child.path, st.Old))
	if st.New.isDir() {
		if child.upper, err = p.upper.enter(name); err != nil {
			return at(child.path, err)
		}
		defer child.upper.close()
		if !child.opaque && s.copied == nil && st.Old.isDir() {
			if child.opaque, err = isOpaque(child.upper); err != nil {
				return at(child.path, err)
			}
		}
	}
	if st.Old.isDir() {
		if child.lowers, err = p.lowers.enter(name); s.excuse(err) != nil {
			return at(child.path, err)
		}
		defer child.lowers.close()
		if !st.New.exists() && s.unseen[child.path] { // the copy had it, but not its entries
			s.stays.add(child.path)
		}
	}
	s.noteName(st, false)
	index := len(s.steps)
	s.steps = append(s.steps, st)
	if err := s.directory(child); err != nil {
		return err
	}
	isBare := len(s.steps) == index+1
	switch {
	case isBare && (st.onlyLeadsOn() || !st.Old.isDir() && (found || s.ignored.leadsTo(child.path))):
		s.steps = s.steps[:index]
	case st.onlyLeadsOn(), !isBare && !st.New.isDir():
		s.steps[index].Conflict = false // the entries are judged one by one
	}
	return nil
}

// judgeOrphans clears the files that are known to be the host's under a new name.
func (s *scanner) judgeOrphans() {
	if len(s.orphans) == 0 {
		return
	}
	displaced := map[[2]int64]bool{}
	for _, st := range s.steps {
		if st.Old.isFile() {
			displaced[[2]int64{st.Old.Size, st.Old.Mtime}] = true
		}
	}
	for _, index := range s.orphans {
		st := &s.steps[index]
		st.Conflict = st.New.Links == 1 && !displaced[[2]int64{st.New.Size, st.New.Mtime}]
	}
}
