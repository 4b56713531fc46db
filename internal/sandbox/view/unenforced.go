package view

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/lockrun/lockrun/internal/fstree/glob"
	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/policy"
)

// coverRule is a value of --hide or --protect.
type coverRule struct {
	kind      Kind
	isPattern bool
	// isAccepted is set if a box has it already.
	isAccepted bool
}

// refuseUnenforced refuses a value of --hide or --protect that names a place where the command can write, but lockrun covers nothing.
func (b *builder) refuseUnenforced() error {
	for _, option := range []struct {
		name             string
		kind             Kind
		values, accepted []string
	}{{"hide", Hidden, b.policy.Hide, b.caller.Accepted.Hide}, {"protect", Read, b.policy.Protect, b.caller.Accepted.Protect}} {
		for _, value := range option.values {
			if strings.HasPrefix(value, policy.ExceptionMark) {
				continue
			}
			rule := coverRule{option.kind, b.isPattern(value), slices.Contains(option.accepted, value)}
			for _, place := range rule.places(value) {
				if err := b.checkPlace(rule, place); err != nil {
					return fmt.Errorf("--%s %s: %w", option.name, value, err)
				}
			}
		}
	}
	return nil
}

// places returns a plain path, or the directories beneath which a pattern matches.
func (r coverRule) places(value string) (places []string) {
	if !r.isPattern {
		return []string{value}
	}
	if dir, isTree := strings.CutSuffix(value, "/**"); isTree { // its base would be the directory above
		value = dir + "/*"
	}
	set, _ := glob.Compile(value) // compilePatterns has checked it
	for _, base := range set.Bases() {
		places = append(places, base.Dir)
	}
	return places
}

// checkPlace accepts a place that is private inside if the rule can mean the host's path of that name,
// which is then out of reach. So `--hide ~/.ssh` is valid whether or not a share has it.
func (b *builder) checkPlace(rule coverRule, place string) error {
	real, kept := b.ResolveMissing(place), b.caller.KeptHome
	if b.isOrHoldsShare(rule, place, real) {
		return nil
	}
	if tmpfs := b.tmpfsAt(place, real); tmpfs != nil && (!rule.isAccepted || !slices.Contains(b.caller.Accepted.Tmpfs, *tmpfs)) {
		return fmt.Errorf("it is in --tmpfs %s, which starts empty and in which nothing is covered", tmpfs.Dir)
	}
	space := b.privateSpaceAt(place)
	protectsPath := rule.kind == Read && !rule.isPattern
	switch {
	case rule.isAccepted:
		return nil
	case kept != "" && hostpath.Within(real, kept), space != nil && space.IsKept() && protectsPath:
		return errors.New("it is in the home that --home keeps, in which nothing is covered")
	case space == nil && (b.caller.Root == nil || rule.kind == Hidden): // it is not writable, or maskInRoot and planSearches decide
		return nil
	case rule.kind == Hidden && !rule.isPattern: // hide requires the host or the root to have it
		return nil
	case space == nil && b.caller.Root.Resolve(place) != "":
		return errors.New("it is in the root filesystem, and only shared paths can be protected; to make a path read-only there, share one at its place with -r")
	case rule.isPattern && hostpath.Within(real, b.hostHome), b.Exists(place):
		return nil
	}
	return errors.New("the host has no such path, and in the sandbox it is private space, in which nothing is covered")
}

// isOrHoldsShare reports whether the view shows some of the host's files at or beneath a place, under either of their names.
func (b *builder) isOrHoldsShare(rule coverRule, place, real string) bool {
	isShown := func(inside string) bool {
		cover := b.Covering(inside)
		return cover != nil && cover.showsHost()
	}
	return isShown(place) || slices.ContainsFunc(b.Mounts, func(m Mount) bool {
		return m.showsHost() && (m.Kind >= Cwd || rule.kind == Hidden) && (hostpath.Within(m.Dest, place) || hostpath.Within(m.Source, real) ||
			hostpath.Within(real, m.Source) && isShown(hostpath.Rebase(real, m.Source, m.Dest)))
	})
}

// tmpfsAt returns the --tmpfs that has taken a place, wherever a share would have shown it, or nil.
func (b *builder) tmpfsAt(place, real string) *policy.Tmpfs {
	names := []string{place, real}
	for _, m := range b.Mounts {
		if m.showsHost() && hostpath.Within(real, m.Source) {
			names = append(names, hostpath.Rebase(real, m.Source, m.Dest))
		}
	}
	for _, inside := range names {
		if cover := b.Covering(inside); cover != nil && cover.Tmpfs != nil {
			return cover.Tmpfs
		}
	}
	return nil
}

// privateSpaceAt returns the private space that a path inside belongs to, or nil.
func (b *builder) privateSpaceAt(inside string) *Mount {
	if cover := b.Covering(inside); cover != nil && cover.Kind == Private {
		return cover
	} else if i := slices.IndexFunc(b.Dirs, func(m Mount) bool { return hostpath.Within(inside, m.Dest) }); cover == nil && i >= 0 {
		return &b.Dirs[i]
	}
	return nil
}
