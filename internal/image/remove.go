package image

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Removal is what [Remove] or [Prune] did.
type Removal struct {
	// Names are the names that are gone, and Images the IDs.
	Names  []string `json:"names"`
	Images []string `json:"images"`
	// InUse has the IDs of images that stay because a sandbox or a box needs them.
	InUse []string `json:"in_use"`
	// Freed estimates the space given back.
	Freed int64 `json:"freed_bytes"`
}

// NewRemoval returns a Removal whose lists are empty in JSON, not null.
func NewRemoval() *Removal { return &Removal{Names: []string{}, Images: []string{}, InUse: []string{}} }

// contents is what the store's small files say. It is valid only while the store is locked.
type contents struct {
	store   store
	names   map[string]nameRecord
	records map[string]record
	holds   map[string]hold
	damaged []string
}

func (s store) readContents() (c contents, err error) {
	var damaged [3][]string
	var errs [3]error
	c.names, damaged[0], errs[0] = readAll[nameRecord](s, namesDir)
	c.records, damaged[1], errs[1] = readAll[record](s, recordsDir)
	c.holds, damaged[2], errs[2] = readAll[hold](s, holdsDir)
	c.store, c.damaged = s, slices.Concat(damaged[:]...)
	return c, cmp.Or(errs[:]...)
}

func (c contents) namesOf(id string) []nameRecord {
	return slices.DeleteFunc(slices.Collect(maps.Values(c.names)), func(l nameRecord) bool { return l.ID != id })
}

// Remove removes a name, or all the names of an ID. The image goes with its last name, unless it is in use.
func Remove(ref string, done *Removal) error {
	s, err := findStore()
	if err != nil {
		return err
	}
	return s.collectGarbage(done, func(c contents) error {
		found, err := s.lookUp(ref)
		if err != nil {
			return err
		}
		names := []nameRecord{found}
		if found.Name == "" {
			if names = c.namesOf(found.ID); len(names) == 0 && c.records[hexOf(found.ID)].ID == "" {
				return ErrNotStored
			}
		}
		if err := c.removeNames(names, done); err != nil || len(c.namesOf(found.ID)) > 0 {
			return err
		}
		return c.removeImage(found.ID, done)
	})
}

// Prune removes the images without a name, or all, unless they are in use; and whatever no image needs.
func Prune(all bool, done *Removal) error {
	s, err := findStore()
	if errors.Is(err, ErrNotStored) {
		return nil
	} else if err != nil {
		return err
	}
	return s.collectGarbage(done, func(c contents) error {
		for _, path := range c.damaged {
			if err := os.Remove(path); err != nil {
				return err
			}
		}
		for _, l := range c.names {
			if c.records[hexOf(l.ID)].ID == "" {
				if err := c.removeNames([]nameRecord{l}, done); err != nil {
					return err
				}
			}
		}
		for _, hex := range slices.Sorted(maps.Keys(c.records)) {
			if id := "sha256:" + hex; all || len(c.namesOf(id)) == 0 {
				if err := c.removeImage(id, done); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

func (c contents) removeNames(names []nameRecord, done *Removal) error {
	for _, l := range names {
		if err := os.Remove(c.store.path(namesDir, keyOf(l.Name))); err != nil {
			return err
		}
		delete(c.names, keyOf(l.Name))
		done.Names = append(done.Names, l.shortName())
	}
	return nil
}

// removeImage removes an image's names and record, unless it is in use.
func (c contents) removeImage(id string, done *Removal) error {
	path := c.store.path(recordsDir, hexOf(id))
	lock, err := openLocked(path, unix.LOCK_EX|unix.LOCK_NB)
	if err == nil {
		defer lock.Close()
	}
	held := slices.ContainsFunc(slices.Collect(maps.Values(c.holds)), func(h hold) bool { return h.ID == id && c.store.isActive(h) })
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case held || errors.Is(err, unix.EWOULDBLOCK):
		done.InUse = append(done.InUse, id)
		return nil
	case err != nil:
		return err
	}
	if err := c.removeNames(c.namesOf(id), done); err != nil {
		return err
	}
	if err := os.Remove(path); err != nil {
		return err
	}
	delete(c.records, hexOf(id))
	done.Images = append(done.Images, id)
	return syncPath(c.store.path(recordsDir))
}

// collectGarbage lets choose remove images, and then removes what none of the rest needs. It writes no new
// file, so it works on a full disk.
func (s store) collectGarbage(done *Removal, choose func(contents) error) error {
	_ = s.cleanScratch()
	err := s.locked(func() error {
		c, err := s.readContents()
		if err == nil {
			err = choose(c)
		}
		if err != nil {
			return err
		}
		for key, h := range c.holds {
			if c.records[hexOf(h.ID)].ID == "" {
				os.Remove(s.path(holdsDir, key))
			}
		}
		needed, err := c.needed()
		if err != nil {
			return err
		}
		return s.discardAllBut(needed, done)
	})
	return cmp.Or(err, s.cleanScratch())
}

func (c contents) needed() (map[string]bool, error) {
	needed := map[string]bool{}
	for hex, r := range c.records {
		needed[hex] = true
		for _, name := range r.Layers {
			needed[name] = true
		}
		for _, d := range r.Diffs {
			needed[hexOf(d.ID)] = true
		}
	}
	working, err := os.ReadDir(c.store.path(scratchDir))
	for _, entry := range working {
		pins, err := os.ReadFile(c.store.path(scratchDir, entry.Name(), pinsFile))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		for name := range strings.FieldsSeq(string(pins)) {
			needed[name] = true
		}
	}
	return needed, err
}

// discardAllBut moves each layer out in one step, and leaves its slow removal to cleanScratch.
func (s store) discardAllBut(needed map[string]bool, done *Removal) error {
	for _, dir := range []string{blobsDir, layersDir} {
		entries, err := os.ReadDir(s.path(dir))
		if err != nil {
			return err
		}
		for _, entry := range entries {
			path := s.path(dir, entry.Name())
			if needed[entry.Name()] {
				continue
			}
			if info, _ := entry.Info(); info != nil && !entry.IsDir() {
				done.Freed += info.Size()
				err = os.Remove(path)
			} else {
				var r report
				_ = readJSON(path+layerReport, &r)
				done.Freed += record{Diffs: r.Diffs}.summary(nameRecord{}).Size
				err = os.Rename(path, s.path(scratchDir, "discarded-"+strconv.FormatUint(rand.Uint64(), 36)))
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}
