package sandbox

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/lockrun/lockrun/internal/textfile"
	"github.com/lockrun/lockrun/internal/view"
)

// shareLinks stand in for the mounts that a sandbox with namespaces has in its private directories.
// They make $HOME/.config/tool lead to the shared ~/.config/tool, though $HOME is elsewhere.
type shareLinks struct {
	store   string
	lasting bool
	mutex   sync.Mutex
	links   []shareLink
}

type shareLink struct {
	// dir is the private directory, relative to the store, and name is the link's path in that.
	dir, name string
	target    string
	// share is the path that the policy names, if the command may write to it.
	share string
}

func (h *onHost) planLinks() *shareLinks {
	planned := &shareLinks{store: h.store.dir, lasting: h.store.lasting}
	add := func(path, target, share string) {
		// Inside another share, the link to that one leads there.
		outer := h.view.Covering(filepath.Dir(path))
		if outer == nil || outer.Kind != view.Private {
			return
		}
		for _, place := range h.places {
			if place.Dest == outer.Dest {
				dir, name := strings.TrimPrefix(place.Source, h.store.dir+"/"), strings.TrimPrefix(path, outer.Dest+"/")
				planned.links = append(planned.links, shareLink{dir: dir, name: name, target: target, share: share})
			}
		}
	}
	for _, m := range h.view.Mounts {
		switch m.Kind {
		case view.Write:
			add(m.Dest, m.Source, m.Source)
		case view.Cow:
			add(m.Dest, h.locate(m.Dest), m.Source)
		case view.Toolchain, view.Cwd, view.Read:
			add(m.Dest, m.Source, "")
		}
	}
	// These are the host's links on the way to a share, as when ~/.config leads to ~/dotfiles.
	for _, link := range h.view.Links {
		if slices.ContainsFunc(h.view.Mounts, func(m view.Mount) bool { return view.Within(m.Dest, link.Path) }) {
			continue // that mount's link needs a directory there
		}
		target := link.Target
		if !filepath.IsAbs(target) {
			target = filepath.Join(filepath.Dir(link.Path), target)
		}
		add(link.Path, h.locate(target), "")
	}
	return planned
}

// make puts every link in its place. In a box, a command or an earlier start may have left something else there.
func (l *shareLinks) make(say func(string)) error {
	for _, link := range l.links {
		if err := l.place(link, say); err != nil && !l.lasting {
			return err
		} else if err != nil { // as when a command closed a directory, which only another can open again
			say(err.Error())
		}
	}
	return nil
}

// checkShareLinks tells the user of each writable share whose link the command has removed or replaced,
// since what it then wrote did not reach the share. A box gets the link back.
func (s *sandbox) checkShareLinks() {
	host, ok := s.isolation.(*onHost)
	if !ok || host.links == nil {
		return
	}
	l := host.links
	l.mutex.Lock()
	defer l.mutex.Unlock()
	for _, link := range l.links {
		if link.share == "" {
			continue
		}
		if target, _ := os.Readlink(filepath.Join(l.store, link.dir, link.name)); target == link.target {
			continue
		}
		s.say(fmt.Sprintf("%s was not changed when the command removed or replaced its link to it: %s"+
			"a share is only linked into the private HOME and TMPDIR; share the directory that holds it", link.share, modeLimit))
		if l.lasting {
			if err := l.place(link, s.say); err != nil {
				s.say(err.Error())
			}
		}
	}
}

// place follows no link, since the directory has been a command's to change.
func (l *shareLinks) place(link shareLink, say func(string)) error {
	err := inside(l.store, func(store *os.Root) error {
		path, parents := link.dir, strings.Split(link.name, "/")
		for _, name := range parents[:len(parents)-1] {
			path += "/" + name
			if info, err := store.Lstat(path); err == nil && info.IsDir() {
				continue
			}
			if err := errors.Join(l.clear(store, path, say), store.Mkdir(path, 0o700)); err != nil {
				return err
			}
		}
		path = link.dir + "/" + link.name
		if target, _ := store.Readlink(path); target == link.target {
			return nil
		}
		return errors.Join(l.clear(store, path, say), store.Symlink(link.target, path))
	})
	if err != nil {
		return fmt.Errorf("link %s into the private directory: %w", link.target, textfile.Plain(err))
	}
	return nil
}

// clear frees a name. Whatever holds data is kept under another.
func (l *shareLinks) clear(store *os.Root, path string, say func(string)) error {
	info, err := store.Lstat(path)
	if err != nil {
		return nil //nolint:nilerr // making the name reports any error but its absence
	}
	if (!info.Mode().IsRegular() || info.Size() == 0) && store.Remove(path) == nil {
		return nil
	}
	for count := 1; ; count++ {
		aside := path + ".private-" + strconv.Itoa(count)
		if _, err := store.Lstat(aside); err != nil {
			say(fmt.Sprintf("what the box had in a shared path's place is now %s/%s", l.store, aside))
			return store.Rename(path, aside)
		}
	}
}

// removeShareLinks makes way for the mounts of a box that has run without namespaces, and now has them.
func (s *sandbox) removeShareLinks() {
	if !s.store.lasting || s.root != nil {
		return
	}
	// What is left makes its mount fail, with the path's name.
	_ = inside(s.store.dir, func(store *os.Root) error {
		remove := func(path string, isOurs func(target string) bool) {
			if outer := s.view.Covering(filepath.Dir(path)); outer != nil && outer.Kind == view.Private && outer.Name != "" {
				stored := privateLayer(outer.Name) + strings.TrimPrefix(path, outer.Dest)
				if target, err := store.Readlink(stored); err == nil && isOurs(target) {
					_ = store.Remove(stored)
				}
			}
		}
		for _, m := range s.view.Mounts {
			remove(m.Dest, func(target string) bool { return target == m.Source })
		}
		for _, link := range s.view.Links { // a fork has those that lead into the box that it was made from
			remove(link.Path, func(target string) bool { return view.Within(target, filepath.Dir(s.store.dir)) })
		}
		return nil
	})
}
