package glob

import (
	"fmt"
	"maps"
	"math"
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// maxAlternatives bounds what the braces of one pattern stand for, which grows exponentially.
const maxAlternatives = 1024

// Set is a list of patterns. The zero Set matches nothing.
type Set struct {
	// byName has the patterns whose last part is a plain name, and so lets most entries be passed over with one lookup.
	byName map[string][]pattern
	others []pattern
	bases  []Base
}

// pattern has no braces.
type pattern struct {
	text     string
	onlyDirs bool
	// name is the last part. prefix and suffix are the plain text at its ends.
	name, prefix, suffix string
}

// Base is a directory beneath which a pattern can match.
type Base struct {
	Dir string
	// Depth is how many names a match can be below Dir.
	Depth int
}

// AnyDepth is the depth of a pattern that has a **.
const AnyDepth = math.MaxInt32

// Compile returns the set of some patterns, or an error that starts with the first bad one.
func Compile(patterns ...string) (*Set, error) {
	set := &Set{byName: map[string][]pattern{}}
	for _, text := range patterns {
		if !doublestar.ValidatePattern(text) {
			return nil, fmt.Errorf("%s: a bad pattern: it has a [ or { that is empty or not closed, or ends with a backslash", text)
		}
		alternatives := expandBraces(text)
		if len(alternatives) > maxAlternatives {
			return nil, fmt.Errorf("%s: a bad pattern: its braces stand for more than %d patterns", text, maxAlternatives)
		}
		for _, alternative := range alternatives {
			set.add(alternative)
		}
	}
	return set, nil
}

// expandBraces returns the patterns that a valid one stands for. It stops once there are too many.
func expandBraces(text string) (done []string) {
	for pending := []string{text}; len(pending) > 0 && len(done) <= maxAlternatives; {
		text, pending = pending[len(pending)-1], pending[:len(pending)-1]
		marks := firstBraces(text)
		if marks == nil {
			done = append(done, text)
		}
		for i := 1; i < len(marks); i++ {
			pending = append(pending, text[:marks[0]]+text[marks[i-1]+1:marks[i]]+text[marks[len(marks)-1]+1:])
		}
	}
	return done
}

// firstBraces returns the offsets of the first opening brace, of its commas, and of its closing brace.
func firstBraces(text string) (marks []int) {
	depth, inClass := 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\':
			i++
		case inClass || c == '[':
			inClass = c != ']'
		case c == '{':
			if depth++; depth == 1 {
				marks = append(marks, i)
			}
		case c == ',' && depth == 1:
			marks = append(marks, i)
		case c == '}':
			if depth--; depth == 0 {
				return append(marks, i)
			}
		}
	}
	return nil
}

func (s *Set) add(text string) {
	p := pattern{onlyDirs: strings.HasSuffix(text, "/")}
	p.text = path.Clean(text)
	for strings.HasSuffix(p.text, "/**") && p.text != "/**" { // all that is in a directory is the directory
		p.text, p.onlyDirs = strings.TrimSuffix(p.text, "/**"), true
	}
	p.name = path.Base(p.text)
	if first := strings.IndexAny(p.name, special); first < 0 {
		s.byName[p.name] = append(s.byName[p.name], p)
	} else {
		p.prefix, p.suffix = p.name[:first], p.name[strings.LastIndexAny(p.name, special)+1:]
		s.others = append(s.others, p)
	}
	dir, rest := doublestar.SplitPattern(p.text)
	base := Base{Dir: dir, Depth: strings.Count(rest, "/") + 1}
	if strings.Contains(rest, "**") {
		base.Depth = AnyDepth
	}
	if !slices.Contains(s.bases, base) {
		s.bases = append(s.bases, base)
	}
}

// Bases lists the directories that must be searched.
func (s *Set) Bases() []Base { return s.bases }

func (s *Set) all() []pattern {
	return slices.Concat(append(slices.Collect(maps.Values(s.byName)), s.others)...)
}

// Names returns the last part of each pattern, sorted. They alone decide [Set.MayMatchName].
func (s *Set) Names() (names []string) {
	for _, p := range s.all() {
		names = append(names, p.name)
	}
	slices.Sort(names)
	return names
}

// NamesAtAnyDepth returns the last part of each pattern that ends in **/NAME, with its slash if it has one.
func (s *Set) NamesAtAnyDepth() (names []string) {
	for _, p := range s.all() {
		if name := p.name; strings.HasSuffix(p.text, "/**/"+name) {
			if p.onlyDirs {
				name += "/"
			}
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

func (p pattern) matchesName(name string) bool {
	return strings.HasPrefix(name, p.prefix) && strings.HasSuffix(name, p.suffix) && doublestar.MatchUnvalidated(p.name, name)
}

// MayMatchName reports whether a path that ends with this name could match.
func (s *Set) MayMatchName(name string) bool {
	if s.byName[name] != nil {
		return true
	}
	for i := range s.others {
		if s.others[i].matchesName(name) {
			return true
		}
	}
	return false
}

// Matches reports whether a pattern matches a clean, absolute path.
func (s *Set) Matches(file string, isDir bool) bool {
	name := path.Base(file)
	matches := func(p pattern) bool { return (isDir || !p.onlyDirs) && doublestar.MatchUnvalidated(p.text, file) }
	return slices.ContainsFunc(s.byName[name], matches) ||
		slices.ContainsFunc(s.others, func(p pattern) bool { return p.matchesName(name) && matches(p) })
}

// Covers reports whether a pattern matches a path, or a directory above it.
func (s *Set) Covers(file string, isDir bool) bool {
	for ; len(s.bases) > 0 && len(file) > 1; file, isDir = path.Dir(file), true {
		if s.Matches(file, isDir) {
			return true
		}
	}
	return false
}
