package view

import (
	"fmt"
	"slices"
	"strings"

	"github.com/lockrun/lockrun/internal/fstree/glob"
	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/policy"
)

// rules are the values of --hide or of --protect, with the exceptions among them. Of those that cover a path, the last wins.
type rules struct {
	// Set has all the patterns that are no exceptions.
	*glob.Set
	groups []ruleGroup
}

// ruleGroup is a run of patterns, or of exceptions.
type ruleGroup struct {
	*glob.Set
	isException bool
}

// compileRules returns the patterns among an option's values. With plainPaths, the plain paths go there instead.
func (b *builder) compileRules(option string, values []string, plainPaths *[]string) (r rules, err error) {
	var all []string
	var runs [][]string // these alternate, from patterns to exceptions
	for _, value := range values {
		value, isException := strings.CutPrefix(value, policy.ExceptionMark)
		if isPath := !b.isPattern(value); isPath && plainPaths != nil && !isException {
			*plainPaths = append(*plainPaths, value)
			continue
		} else if isPath {
			if plainPaths != nil { // a path that was named is exposed only by name
				*plainPaths = slices.DeleteFunc(*plainPaths, func(path string) bool {
					return hostpath.Within(path, value) || b.ResolveMissing(path) == value
				})
			}
			value = glob.Escape(value)
		}
		for len(runs) == 0 || (len(runs)%2 == 0) != isException {
			runs = append(runs, nil)
		}
		if runs[len(runs)-1] = append(runs[len(runs)-1], value); !isException {
			all = append(all, value)
		}
	}
	for i, run := range runs {
		group := ruleGroup{isException: i%2 == 1}
		if group.Set, err = glob.Compile(run...); err != nil {
			if group.isException {
				option = "expose"
			}
			return r, fmt.Errorf("--%s %w", option, err)
		}
		r.groups = append(r.groups, group)
	}
	if r.Set = (&glob.Set{}); len(runs) > 2 {
		r.Set, err = glob.Compile(all...)
	} else if len(runs) > 0 {
		r.Set = r.groups[0].Set
	}
	return r, err
}

// apply reports whether the rules cover a path. An exception may also name it by one of its other names.
func (r rules) apply(path string, isDir bool, otherNames ...string) bool {
	for _, group := range slices.Backward(r.groups) {
		if group.Covers(path, isDir) {
			return !group.isException
		} else if group.isException && slices.ContainsFunc(otherNames, func(name string) bool { return group.Covers(name, isDir) }) {
			return false
		}
	}
	return false
}

// mayApplyIn reports whether the rules could cover something in a directory.
func (r rules) mayApplyIn(dir string) bool {
	last := len(r.groups) - 1
	return len(r.Bases()) > 0 && (!r.groups[last].isException || !r.groups[last].Covers(dir, true))
}

// gitignoreLines returns the rules for names at any depth, as git would write them.
func (r rules) gitignoreLines() (lines string) {
	for _, group := range r.groups {
		for _, name := range group.NamesAtAnyDepth() {
			if !group.isException {
				lines += "\n" + name
			} else if r.MayMatchName(strings.TrimSuffix(name, "/")) {
				lines += "\n!" + name
			}
		}
	}
	return lines
}
