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

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/sandbox/view"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// shareLinks stand in for the mounts that a sandbox with namespaces has in its private directories.
// They make $HOME/.config/tool lead to the shared ~/.config/tool, though $HOME is elsewhere.
type shareLinks struct {
	lasting bool
	mutex   sync.Mutex
	links   []shareLink
}

type shareLink struct {
	// dir is the private directory, and name is the link's path in it.
	dir, name string
	target    string
	// share is the host's path that the link stands for, if the command may write to it.
	share string
}

func (h *onHost) planLinks() *shareLinks {
	planned := &shareLinks{lasting: h.store.lasting}
	add := func(path, target, share string) {
		// Inside another share, the link to that one leads there.
		outer := h.view.Covering(filepath.Dir(path))
		if outer == nil || outer.Kind != view.Private {
			return
		}
		for _, place := range h.places {
			if place.Dest == outer.Dest {
				name := strings.TrimPrefix(path, outer.Dest+"/")
				planned.links = append(planned.links, shareLink{dir: place.Source, name: name, target: target, share: share})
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
		share, _ := filepath.EvalSymlinks(link.Path)
		if cover := h.view.Covering(share); cover == nil || cover.Kind != view.Write && cover.Kind != view.Cow {
			share = ""
		}
		add(link.Path, h.locate(target), share)
	}
	return planned
}

// placeAll puts every link in its place. In a box, a command or an earlier start may have left something else there.
func (l *shareLinks) placeAll(say event.Sink) error {
	for _, link := range l.links {
		if err := link.place(say); err != nil && !l.lasting {
			return err
		} else if err != nil { // as when a command closed a directory, which only another can open again
			say.Emit(event.Failure{Err: err})
		}
	}
	return nil
}

// place makes the link and its parents. It follows no link, since commands can change the directory.
func (link shareLink) place(say event.Sink) error {
	err := inside(link.dir, func(dir *os.Root) error {
		path, parts := "", strings.Split(link.name, "/")
		for _, name := range parts[:len(parts)-1] {
			path = filepath.Join(path, name)
			if info, err := dir.Lstat(path); err == nil && info.IsDir() {
				continue
			}
			if err := errors.Join(moveAside(dir, path, say), dir.Mkdir(path, 0o700)); err != nil {
				return err
			}
		}
		if target, _ := dir.Readlink(link.name); target == link.target {
			return nil
		}
		return errors.Join(moveAside(dir, link.name, say), dir.Symlink(link.target, link.name))
	})
	if err != nil {
		return fmt.Errorf("link %s into the private directory: %w", link.target, textfile.Plain(err))
	}
	return nil
}

// moveAside frees a name. A file or directory that is not empty is kept under another.
func moveAside(dir *os.Root, path string, say event.Sink) error {
	info, err := dir.Lstat(path)
	if err != nil {
		return nil //nolint:nilerr // making the name reports any error but its absence
	}
	if (!info.Mode().IsRegular() || info.Size() == 0) && dir.Remove(path) == nil {
		return nil
	}
	for count := 1; ; count++ {
		aside := path + ".private-" + strconv.Itoa(count)
		if _, err := dir.Lstat(aside); err != nil {
			say.Emit(event.Line(fmt.Sprintf("what the box had in a shared path's place is now %s/%s", dir.Name(), aside)))
			return dir.Rename(path, aside)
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
