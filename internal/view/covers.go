package view

import (
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Cover is a mount that narrows the share around it: it hides a path, or keeps writes from reaching it.
// The kernel drops such a mount when the host replaces the path, and the share then shows through.
type Cover struct {
	Mount
	// LinkTarget is set for a symbolic link that was named to --hide. The link has no mount of its
	// own, but an editor may save a file in its place.
	LinkTarget string
	// Shares are the mounts that would show the path, the innermost first.
	Shares []Mount
}

// Top returns the outermost share, whose own mount the host cannot displace.
func (c Cover) Top() Mount { return c.Shares[len(c.Shares)-1] }

// PathIn returns the covered path, relative to one of its shares.
func (c Cover) PathIn(share Mount) string { return strings.TrimPrefix(c.Dest[len(share.Dest):], "/") }

// Layered returns the shares in which a placeholder in an overlay can hold the path, whatever the host does.
func (c Cover) Layered() (shares []Mount) {
	// An overlay is too great a change to a read-only share for what lockrun hides of its own accord.
	asked := c.Kind == Hidden && !c.Protected && c.Mode&unix.S_IFMT != unix.S_IFSOCK
	for _, share := range c.Shares {
		if share.Kind == Write {
			break
		}
		if asked || share.Kind == Cow {
			shares = append(shares, share)
		}
	}
	return shares
}

// Covers lists the view's covers, outer before inner. hide is the policy's list of that name.
func (v *View) Covers(hide []string) (covers []Cover) {
	if len(hide) == 0 && !slices.ContainsFunc(v.Mounts, func(m Mount) bool { return m.Kind >= Cow }) {
		return nil
	}
	byDest := make(map[string]Mount, len(v.Mounts))
	for _, m := range v.Mounts {
		byDest[m.Dest] = m
	}
	add := func(m Mount, linkTarget string) {
		shares := sharesAround(m, byDest)
		if m.Kind == Hidden && len(shares) > 0 || slices.ContainsFunc(shares, Mount.isWritable) {
			covers = append(covers, Cover{Mount: m, LinkTarget: linkTarget, Shares: shares})
		}
	}
	for _, m := range v.Mounts {
		if m.Kind >= Cow {
			add(m, "")
		}
	}
	r := &resolver{targets: map[string]linkTarget{}}
	for _, path := range hide {
		for _, hostPath := range v.hostPathsOf(path) {
			for link, target := range r.finalLinks(hostPath) {
				for _, share := range v.Mounts {
					if dest := rebase(link, share.Source, share.Dest); share.showsHost() && Within(link, share.Source) && byDest[dest].Dest == "" {
						byDest[dest] = Mount{Kind: Hidden, Source: link, Dest: dest}
						add(byDest[dest], target)
					}
				}
			}
		}
	}
	return covers
}

// IsInWritableShare reports whether the --write share around a mount would show the same path without it.
func (v *View) IsInWritableShare(m Mount) bool {
	outer := v.Covering(filepath.Dir(m.Dest))
	return outer != nil && outer.Kind == Write && rebase(m.Dest, outer.Dest, outer.Source) == m.Source
}

// sharesAround returns the mounts that enclose m and have its source at its place, the innermost first.
func sharesAround(m Mount, byDest map[string]Mount) (shares []Mount) {
	for dir := filepath.Dir(m.Dest); dir != "/"; dir = filepath.Dir(dir) {
		outer, mounted := byDest[dir]
		if !mounted {
			continue
		}
		if !outer.showsHost() || rebase(m.Dest, outer.Dest, outer.Source) != m.Source {
			break
		}
		shares = append(shares, outer)
	}
	return shares
}

// hostPathsOf returns what a path given to --hide can mean: it may be the host's name or the sandbox's.
func (v *View) hostPathsOf(path string) []string {
	if share := v.Covering(path); share != nil && share.Source != "" && share.Source != share.Dest {
		return []string{path, rebase(path, share.Dest, share.Source)}
	}
	return []string{path}
}

// finalLinks returns the targets, by path, of the chain of symbolic links that starts at a path's last component.
func (r *resolver) finalLinks(path string) map[string]string {
	links := map[string]string{}
	for {
		dir, _, err := r.resolve(filepath.Dir(path))
		link := filepath.Join(dir, filepath.Base(path))
		target, _ := r.readLink(link)
		if err != nil || target == "" || links[link] != "" {
			return links
		}
		if links[link], path = target, target; !filepath.IsAbs(target) {
			path = filepath.Join(dir, target)
		}
	}
}
