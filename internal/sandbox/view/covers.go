package view

import (
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/policy"
)

// Cover is a mount that narrows the share around it: it hides a path, or keeps writes from reaching it.
// The kernel drops such a mount when the host replaces the path, and the share then shows through.
type Cover struct {
	Mount
	// Named is the host's path that is to stay covered, wherever its links come to lead.
	Named string
	// LinkTarget is set if the cover is not a mount but a symbolic link on the way to one. The host may point the link
	// elsewhere, or save a file in its place.
	LinkTarget string
	// Shares are the mounts that would show the path, the innermost first.
	Shares []Mount
	// IsLate is set for a cover that a box gets while it runs, which can have no placeholder.
	IsLate bool
}

// Top returns the outermost share, whose own mount the host cannot displace.
func (c Cover) Top() Mount { return c.Shares[len(c.Shares)-1] }

// PathIn returns the covered path, relative to one of its shares.
func (c Cover) PathIn(share Mount) string { return strings.TrimPrefix(c.Dest[len(share.Dest):], "/") }

// Layered returns the shares in which a placeholder in an overlay keeps the path covered, whatever the host does.
func (c Cover) Layered() (shares []Mount) {
	// An overlay is too great a change to a read-only share for what lockrun hides of its own accord.
	asked := c.Kind == Hidden && !c.Protected && c.Mode&unix.S_IFMT != unix.S_IFSOCK
	for _, share := range c.Shares {
		if share.Kind == Write || c.IsLate {
			break
		}
		if asked || share.Kind == Cow {
			shares = append(shares, share)
		}
	}
	return shares
}

// Covers lists the covers of a view that was built from this policy.
func (v *View) Covers(p policy.Policy) (covers []Cover) {
	if len(p.Hide)+len(v.namedCovers) == 0 && !slices.ContainsFunc(v.Mounts, func(m Mount) bool { return m.Kind >= Cow }) {
		return nil
	}
	byDest := v.mountsByDest()
	for _, m := range v.Mounts {
		if m.Kind < Cow {
			continue
		}
		if shares := sharesAround(m, byDest); m.Kind == Hidden && len(shares) > 0 || slices.ContainsFunc(shares, Mount.isWritable) {
			covers = append(covers, Cover{Mount: m, Named: m.Source, Shares: shares})
		}
	}
	var r hostpath.Resolver
	addLinks := func(kind Kind, named string) {
		_, links, _ := r.Resolve(named)
		for _, link := range links {
			for _, share := range v.Mounts {
				m := Mount{Kind: kind, ByPattern: slices.Contains(v.namedCovers, namedCover{kind, named}), Source: link.Path, Dest: hostpath.Rebase(link.Path, share.Source, share.Dest)}
				if !share.showsHost() || !hostpath.Within(link.Path, share.Source) || kind != Hidden && share.Kind != Write {
					continue
				}
				if shares := sharesAround(m, byDest); len(shares) > 0 && shares[0].Dest == share.Dest {
					covers = append(covers, Cover{Mount: m, Named: named, LinkTarget: link.Target, Shares: shares})
				}
			}
		}
	}
	for _, path := range v.patterns.literalHides {
		for _, named := range v.hostPathsOf(path) {
			addLinks(Hidden, named)
		}
	}
	for _, named := range v.namedCovers {
		addLinks(named.kind, named.path)
	}
	for _, share := range p.Read {
		if share.Dest == "" && len(p.Write) > 0 {
			addLinks(Read, share.Source)
		}
	}
	for _, share := range p.Cow {
		if share.Dest == "" && len(p.Write) > 0 {
			addLinks(Cow, share.Source)
		}
	}
	return covers
}

func (v *View) mountsByDest() map[string]Mount {
	byDest := make(map[string]Mount, len(v.Mounts))
	for _, m := range v.Mounts {
		byDest[m.Dest] = m
	}
	return byDest
}

// PinsByShare lists the pins in each writable share, by its destination.
func (v *View) PinsByShare() (pins map[string][]Mount) {
	for _, m := range v.Mounts {
		if !m.IsPin {
			continue
		}
		share := &m
		for share.IsPin {
			share = v.Covering(filepath.Dir(share.Dest))
		}
		if pins == nil {
			pins = map[string][]Mount{}
		}
		pins[share.Dest] = append(pins[share.Dest], m)
	}
	return pins
}

// IsInShare reports whether the directory of a path inside is one of the host's.
func (v *View) IsInShare(inside string) bool {
	outer := v.Covering(filepath.Dir(inside))
	return outer != nil && outer.showsHost()
}

// IsInWritableShare reports whether the --write share around a mount would show the same path without it.
func (v *View) IsInWritableShare(m Mount) bool {
	outer := v.Covering(filepath.Dir(m.Dest))
	return outer != nil && outer.Kind == Write && hostpath.Rebase(m.Dest, outer.Dest, outer.Source) == m.Source
}

// sharesAround returns the mounts that enclose m and have its source at its place, the innermost first.
func sharesAround(m Mount, byDest map[string]Mount) (shares []Mount) {
	for dir := filepath.Dir(m.Dest); dir != "/"; dir = filepath.Dir(dir) {
		outer, mounted := byDest[dir]
		if !mounted {
			continue
		}
		if !outer.showsHost() || hostpath.Rebase(m.Dest, outer.Dest, outer.Source) != m.Source {
			break
		}
		shares = append(shares, outer)
	}
	return shares
}

// hostPathsOf returns what a path given to --hide can mean: it may be the host's name or the sandbox's.
func (v *View) hostPathsOf(path string) []string {
	if share := v.Covering(path); share != nil && share.Kind != Private && share.Source != share.Dest {
		return []string{path, hostpath.Rebase(path, share.Dest, share.Source)}
	}
	return []string{path}
}
