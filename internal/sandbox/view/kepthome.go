package view

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/project"
)

// addKeptHome puts the host's directory of --home in the place of the private one.
func (b *builder) addKeptHome() error {
	kept := Mount{Kind: Private, Source: b.caller.KeptHome, Dest: b.Home}
	if kept.Source == "" {
		return nil
	}
	if err := kept.stat(); err != nil {
		return fmt.Errorf("--home %s: %w", kept.Source, err)
	}
	if slices.ContainsFunc(b.Mounts, func(m Mount) bool { return m.Kind > Private && m.Dest == b.Home }) {
		return fmt.Errorf("--home: %s is shared, and would take the kept home's place", b.Home)
	}
	// Nothing in it is covered, so it must hold nothing that needs to be.
	for _, path := range slices.Concat(b.caller.Protect, b.caller.Conceal, b.patterns.literalHides, []string{b.caller.PresetDir, b.policy.Repo}) {
		if path != "" && hostpath.Within(b.ResolveMissing(path), kept.Source) {
			return fmt.Errorf("--home %s: it holds %s, which the sandbox must not have in full; give a directory of its own", kept.Source, path)
		}
	}
	isHome := func(m Mount) bool { return m.Name == "home" && m.Kind == Private }
	b.Dirs = slices.DeleteFunc(b.Dirs, isHome)
	b.Mounts = append(slices.DeleteFunc(b.Mounts, isHome), kept)
	return nil
}

// clearKeptHome makes way for the mounts and links that belong in a kept home. An earlier command may have left
// a link there that would lead them elsewhere, or a file where a directory must be.
func (v *View) clearKeptHome() error {
	home := v.Covering(v.Home)
	if home == nil || !home.IsKept() {
		return nil
	}
	isInHome := func(path string) bool { return path != v.Home && v.Covering(filepath.Dir(path)) == home }
	for _, m := range v.Mounts {
		if isInHome(m.Dest) {
			wantsDir := m.IsDir() || m.Kind == System && isDir(m.Source)
			if err := clearPath(home, m.Dest, func(info os.FileInfo, _ string) bool {
				return info.IsDir() == wantsDir && info.Mode()&os.ModeSymlink == 0
			}); err != nil {
				return err
			}
		}
	}
	for _, link := range v.Links {
		isMountedOn := slices.ContainsFunc(v.Mounts, func(m Mount) bool { return hostpath.Within(m.Dest, link.Path) })
		if isInHome(link.Path) && !isMountedOn {
			if err := clearPath(home, link.Path, func(_ os.FileInfo, target string) bool { return target == link.Target }); err != nil {
				return err
			}
		}
	}
	return nil
}

// clearPath removes the first thing on the way to a path in the home that does not fit. Anything with content is set aside.
func clearPath(home *Mount, inside string, fits func(info os.FileInfo, target string) bool) error {
	last, path := hostpath.Rebase(inside, home.Dest, home.Source), home.Source
	for name := range strings.SplitSeq(last[len(home.Source)+1:], "/") {
		path += "/" + name
		info, err := os.Lstat(path)
		if err != nil {
			return nil //nolint:nilerr // the mount makes it, or names the cause
		}
		target, _ := os.Readlink(path)
		if path != last && info.IsDir() || path == last && fits(info, target) {
			continue
		}
		if (target == "" && !info.IsDir() && info.Size() > 0) || project.RemoveEmpty(path) != nil {
			_, err = project.SetAside(path)
		}
		if err != nil {
			return fmt.Errorf("--home: make way for %s: %w", inside, err)
		}
		break
	}
	return nil
}
