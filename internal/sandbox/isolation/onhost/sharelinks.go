package onhost

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/sandbox/view"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// shareLink stands in for a mount that a sandbox with namespaces has in one of its private directories.
// It makes $HOME/.config/tool lead to the shared ~/.config/tool, although $HOME is elsewhere.
type shareLink struct {
	// dir is the private directory, and name is the link's path in it.
	dir, name string
	target    string
	// share is the host's path that the link stands for, if the command may write to it.
	share string
}

func (h *sandbox) planLinks() {
	add := func(path, target, share string) {
		// Inside another share, the link to that one leads there.
		outer := h.View.Covering(filepath.Dir(path))
		if outer == nil || outer.Kind != view.Private {
			return
		}
		for _, place := range h.places {
			if place.Dest == outer.Dest {
				name := strings.TrimPrefix(path, outer.Dest+"/")
				h.links = append(h.links, shareLink{dir: place.Source, name: name, target: target, share: share})
			}
		}
	}
	for _, m := range h.View.Mounts {
		switch m.Kind {
		case view.Write:
			add(m.Dest, m.Source, m.Source)
		case view.Cow:
			add(m.Dest, h.Locate(m.Dest), m.Source)
		case view.Toolchain, view.Cwd, view.Read:
			add(m.Dest, m.Source, "")
		}
	}
	// These are the host's links on the way to a share, as when ~/.config leads to ~/dotfiles.
	for _, link := range h.View.Links {
		if slices.ContainsFunc(h.View.Mounts, func(m view.Mount) bool { return hostpath.Within(m.Dest, link.Path) }) {
			continue // that mount's link needs a directory there
		}
		target := link.Target
		if !filepath.IsAbs(target) {
			target = filepath.Join(filepath.Dir(link.Path), target)
		}
		share, _ := filepath.EvalSymlinks(link.Path)
		if mount := h.View.Covering(share); mount == nil || mount.Kind != view.Write && mount.Kind != view.Cow {
			share = ""
		}
		add(link.Path, h.Locate(target), share)
	}
}

// placeLinks puts every link in its place. In a box, a command or an earlier start may have left something else there.
func (h *sandbox) placeLinks() error {
	for _, link := range h.links {
		if err := link.place(h.Events); err != nil && !h.IsBox {
			return err
		} else if err != nil { // a command may have taken away a directory's permissions, which only another can give back
			h.Events.Emit(event.Failure{Err: err})
		}
	}
	return nil
}

// place makes the link and its parents. It follows no link, since commands can change the directory.
func (link shareLink) place(events event.Sink) error {
	err := inside(link.dir, func(dir *os.Root) error {
		path, parts := "", strings.Split(link.name, "/")
		for _, name := range parts[:len(parts)-1] {
			path = filepath.Join(path, name)
			if info, err := dir.Lstat(path); err == nil && info.IsDir() {
				continue
			}
			if err := errors.Join(moveAside(dir, path, events), dir.Mkdir(path, 0o700)); err != nil {
				return err
			}
		}
		if target, _ := dir.Readlink(link.name); target == link.target {
			return nil
		}
		return errors.Join(moveAside(dir, link.name, events), dir.Symlink(link.target, link.name))
	})
	if err != nil {
		return fmt.Errorf("link %s into the private directory: %w", link.target, textfile.Plain(err))
	}
	return nil
}

// moveAside frees a name. A file or directory that is not empty is kept under another.
func moveAside(dir *os.Root, path string, events event.Sink) error {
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
			events.Emit(event.MovedAside{NewPath: dir.Name() + "/" + aside})
			return dir.Rename(path, aside)
		}
	}
}
