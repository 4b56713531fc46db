package view

import (
	"fmt"
	"os"
	"slices"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/fstree/hostpath"
)

// coverMatches hides and protects what the patterns match.
func (b *builder) coverMatches() error {
	if err := b.planSearches(); err != nil || !b.HasPatterns() {
		return err
	}
	matches := b.Matches()
	b.coveredMatches = map[Match]bool{}
	var covered []string
	for _, kind := range []Kind{Hidden, Read} {
		for _, match := range matches {
			if match.Kind != kind || match.Real == "" {
				continue
			}
			if b.coveredMatches[match] = true; match.Real == match.Path && hostpath.WithinAny(match.Path, covered...) {
				continue
			}
			if covered = append(covered, match.Real); len(covered) > maxShares {
				return fmt.Errorf("--hide and --protect match more than the limit of %d paths, such as %s; name their directories, or leave some out with --expose", maxShares, match.Path)
			}
			b.coverMatch(match)
		}
	}
	return nil
}

func (b *builder) coverMatch(match Match) {
	first := len(b.Mounts)
	if match.Kind == Read {
		b.protectInShares(match.Path)
	} else {
		b.mountWhereverShown(Hidden, match.Real, func(Mount) bool { return true })
		b.namedCovers = append(b.namedCovers, namedCover{Hidden, match.Path})
	}
	for i := first; i < len(b.Mounts); i++ {
		b.Mounts[i].ByPattern = true
	}
	if match.Kind == Hidden {
		b.dropDefaultsIn(match.Real)
	}
	// Another user's closed directory, such as a database's, was closed to the command anyway.
	if match.Unlisted != nil && len(b.Mounts) > first && int(b.Mounts[len(b.Mounts)-1].UID) == os.Geteuid() {
		b.warn(event.UnlistedDirCovered{Dir: match.Path, Err: match.Unlisted})
	}
}

// protectInShares makes a path read-only wherever it could be written. Unlike --read it shares nothing, wherever its links lead.
func (b *builder) protectInShares(path string) {
	real, _, err := b.Resolve(path)
	if err != nil {
		return
	}
	b.namedCovers = append(b.namedCovers, namedCover{Read, path})
	b.mountWhereverShown(Read, real, func(outer Mount) bool {
		return outer.isWritable() && b.Covering(hostpath.Rebase(real, outer.Source, outer.Dest)).isWritable()
	})
}

// protectUnlessShared is protectInShares for what lockrun protects unasked, which a --write of that very path overrides.
func (b *builder) protectUnlessShared(path string) {
	if real, _, _ := b.Resolve(path); !slices.ContainsFunc(b.Mounts, func(m Mount) bool { return m.isWritable() && m.Source == real }) {
		b.protectInShares(path)
	}
}

// NewCovers returns the covers for those matches that have none yet, in a box that is running.
func (v *View) NewCovers(matches []Match) (covers []Cover) {
	byDest := v.mountsByDest()
	for _, match := range matches {
		if v.coveredMatches[match] || match.Real == "" {
			continue
		}
		v.coveredMatches[match] = true
		for _, share := range v.PatternShares {
			m := Mount{Kind: match.Kind, Source: match.Real, Dest: hostpath.Rebase(match.Real, share.Source, share.Dest), ByPattern: true}
			if match.Real == share.Source || !hostpath.Within(match.Real, share.Source) || m.stat() != nil {
				continue
			}
			shares := sharesAround(m, byDest)
			if _, isMounted := byDest[m.Dest]; !isMounted && len(shares) > 0 && shares[len(shares)-1] == share && (m.Kind == Hidden || shares[0].isWritable()) {
				covers = append(covers, Cover{Mount: m, Named: match.Path, Shares: shares, IsLate: true})
			}
		}
	}
	return covers
}

// IsWritable reports whether the mounts let the sandbox write to a real path of the host's.
func (v *View) IsWritable(real string) bool {
	return slices.ContainsFunc(v.Mounts, func(m Mount) bool {
		return m.Kind == Write && hostpath.Within(real, m.Source) && v.Covering(hostpath.Rebase(real, m.Source, m.Dest)).Kind == Write
	})
}
