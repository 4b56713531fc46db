package view

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree/glob"
	"github.com/lockrun/lockrun/internal/fstree/hostpath"
)

// patterns finds what --hide and --protect match in the shared trees.
type patterns struct {
	// literalHides are the values of --hide that are plain paths.
	literalHides  []string
	hide, protect rules
	scanner       *glob.Scanner
	searches      []search
	// keptHome is left out, since the tools that work there save their settings in it.
	keptHome string
}

// search is a tree to scan, and the name that the patterns have for its top.
type search struct {
	glob.Base
	named string
}

// Match is a path of the host's that a pattern matches.
type Match struct {
	// Kind is Hidden or Read.
	Kind Kind
	// Path may be a link, and Real is where it leads, or "".
	Path, Real string
	// Unlisted is set for a directory that stands in for whatever matches in it.
	Unlisted error
}

// compilePatterns sorts the values of --hide and --protect into paths and patterns, once the shares are known.
func (b *builder) compilePatterns() (err error) {
	p := &b.patterns
	if p.hide, err = b.compileRules("hide", b.policy.Hide, &p.literalHides); err == nil {
		p.protect, err = b.compileRules("protect", b.policy.Protect, nil)
	}
	if err != nil || len(p.hide.groups)+len(p.protect.groups) == 0 && b.caller.Repo == nil {
		return err
	}
	p.keptHome = b.caller.KeptHome
	wantsLinks, isGits := len(b.policy.Protect) > 0, func(string, uint8) bool { return false }
	if b.caller.Repo != nil {
		isGits = b.caller.Repo.IsOfInterest
	}
	p.scanner = &glob.Scanner{Wanted: func(name string, entryType uint8) bool {
		return wantsLinks && entryType == unix.DT_LNK || isGits(name, entryType) || p.hide.MayMatchName(name) || p.protect.MayMatchName(name)
	}}
	if b.caller.CacheDir != "" {
		p.scanner.CacheDir, p.scanner.CacheKey = b.caller.CacheDir+"/trees", fmt.Sprintf("%q %q %v", p.hide.Names(), p.protect.Names(), b.caller.Repo != nil)
	}
	return nil
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// isPattern decides once for a box, which could otherwise make a file of the pattern's name, or remove that of a path.
func (b *builder) isPattern(value string) bool {
	if !glob.HasWildcard(value) {
		return false
	}
	names, key := b.hostPathsOf(value), "pattern "+value
	if _, wasPattern := b.caller.Pinned[key]; wasPattern {
		return true
	}
	isPath := func(name string) bool { return b.caller.Pinned[name] != "" || !glob.IsPattern(name) }
	if slices.ContainsFunc(names, isPath) || b.caller.Root != nil && b.caller.Root.Resolve(value) != "" && !strings.Contains(value, "**") {
		return false
	}
	_ = Pin(b.caller.Pinned, key, "")
	return true
}

// hides reports whether a --hide pattern takes away a real path.
func (p *patterns) hides(real string) bool {
	return p.hide.apply(real, false)
}

// planSearches finds the parts of the view in which a pattern can match. It can name them as the host does, or as the sandbox does.
func (b *builder) planSearches() error {
	p := &b.patterns
	for _, base := range slices.Concat(p.hide.Bases(), p.protect.Bases()) {
		real, isSearched := b.ResolveMissing(base.Dir), false
		for _, m := range b.Mounts {
			if !m.showsHost() {
				continue
			}
			for _, name := range [][2]string{{real, m.Source}, {base.Dir, m.Dest}} {
				if s, found := b.searchIn(m, base, name[0], name[1]); found {
					if isSearched = true; !slices.Contains(p.searches, s) {
						p.searches = append(p.searches, s)
					}
					if b.caller.Box && !slices.Contains(b.PatternShares, m) && isDir(m.Source) {
						b.PatternShares = append(b.PatternShares, m)
					}
				}
			}
		}
		if !isSearched && b.caller.Root != nil && slices.Contains(p.hide.Bases(), base) && b.caller.Root.Resolve(base.Dir) != "" {
			return fmt.Errorf("--hide: a pattern matches only in shared paths, and %s is the root filesystem's; name each path there", base.Dir)
		}
	}
	return nil
}

// searchIn returns the part of a mount that is beneath a pattern's base. baseDir and mountDir name the two in the same way.
func (b *builder) searchIn(m Mount, base glob.Base, baseDir, mountDir string) (search, bool) {
	if hostpath.Within(baseDir, mountDir) {
		return search{glob.Base{Dir: b.ResolveMissing(hostpath.Rebase(baseDir, mountDir, m.Source)), Depth: base.Depth}, base.Dir}, true
	} else if !hostpath.Within(mountDir, baseDir) {
		return search{}, false
	}
	if base.Depth != glob.AnyDepth {
		base.Depth = max(base.Depth-strings.Count(mountDir[len(strings.TrimSuffix(baseDir, "/")):], "/"), 0)
	}
	return search{glob.Base{Dir: m.Source, Depth: base.Depth}, hostpath.Rebase(mountDir, baseDir, base.Dir)}, true
}

// HasPatterns reports whether [View.Matches] can find anything.
func (v *View) HasPatterns() bool { return len(v.patterns.searches) > 0 }

// Rescan makes the next [View.Matches] look at the host again. Neither is safe for concurrent use.
func (v *View) Rescan() { v.patterns.scanner.Expire() }

// Matches lists what the patterns match, sorted by path.
func (v *View) Matches() (matches []Match) {
	p := &v.patterns
	for _, s := range p.searches {
		top := glob.Entry{Path: s.Dir, Type: unix.DT_LNK} // a share may match as a whole
		entries := []glob.Entry{top}
		if s.Depth > 0 {
			entries = append(entries, p.scanner.Scan(s.Base)...)
		}
		for _, entry := range entries {
			if match, found := p.match(entry, hostpath.Rebase(entry.Path, s.Dir, s.named)); found && (entry != top || match.Real != "") {
				matches = append(matches, match)
			}
		}
	}
	slices.SortFunc(matches, func(a, b Match) int { return strings.Compare(a.Path, b.Path) })
	return slices.Compact(matches)
}

func (p *patterns) match(entry glob.Entry, named string) (match Match, found bool) {
	match, leadsToDir := Match{Path: entry.Path, Real: entry.Path}, entry.IsDir()
	if entry.Type == unix.DT_LNK {
		// A link in a protected directory leads to what must be protected too. One in a hidden directory cannot be seen.
		if !p.hide.Covers(named, true) && !p.protect.Covers(named, true) {
			return match, false
		}
		match.Real, _ = hostpath.Trace(entry.Path)
		if leadsToDir = isDir(entry.Path); match.Real != entry.Path && p.hide.apply(filepath.Dir(named), true) {
			return match, false
		}
	}
	switch {
	case p.hide.apply(named, leadsToDir, entry.Path, match.Real):
		match.Kind = Hidden
	case p.protect.apply(named, leadsToDir, entry.Path, match.Real):
		match.Kind = Read
	case entry.Unlisted != nil && (p.hide.mayApplyIn(named) || p.protect.mayApplyIn(named)):
		// An earlier command may have taken the right to list it, and the next can give that back.
		match.Kind, match.Unlisted = Hidden, entry.Unlisted
	default:
		return match, false
	}
	return match, p.keptHome == "" || !hostpath.Within(entry.Path, p.keptHome)
}
