package rule

import (
	"errors"
	"net/url"
	"slices"
	"strings"
	"unicode/utf8"
)

// maxDecodings is how many layers of percent-encoding a path may have.
const maxDecodings = 3

// pathReadings holds a path's segments as each kind of server reads them. Servers disagree on whether %2F and a
// backslash separate segments, on how often to decode, and on whether ";" starts parameters. A request must match
// a rule in every reading, so the disagreement cannot be used to get round the rule.
type pathReadings [4][]string

// Path is the path of a request.
type Path struct{ readings pathReadings }

// ParsePath reads a path as it is sent. It refuses one that could lead a server anywhere but where it seems to.
func ParsePath(escaped string) (Path, error) {
	rest, isAbsolute := strings.CutPrefix(escaped, "/")
	if !isAbsolute {
		return Path{}, errors.New("its path does not start with a slash")
	}
	var strict []string
	for segment := range strings.SplitSeq(rest, "/") {
		decoded, err := url.PathUnescape(segment)
		if err != nil {
			return Path{}, errors.New("its path has a % that encodes nothing")
		}
		strict = append(strict, decoded)
	}
	for round := 0; DecodeLeniently(rest) != rest; round++ {
		if rest = DecodeLeniently(rest); round == maxDecodings {
			return Path{}, errors.New("its path is percent-encoded too many times")
		}
	}
	if !utf8.ValidString(rest) || strings.ContainsFunc(rest, func(r rune) bool { return r < ' ' || r == 0x7f }) {
		return Path{}, errors.New("its path has a control character, or is not UTF-8")
	}
	loose := strings.Split(strings.ReplaceAll(rest, `\`, "/"), "/")
	readings := pathReadings{strict, loose, withoutParameters(strict), withoutParameters(loose)}
	if slices.ContainsFunc(readings[3], isDotSegment) {
		return Path{}, errors.New("its path has a . or .. segment")
	}
	return Path{readings}, nil
}

// DecodeLeniently decodes percent-encoding, and leaves a % that encodes nothing as it is.
func DecodeLeniently(text string) string {
	parts := strings.Split(text, "%")
	for i, part := range parts[1:] {
		parts[i+1] = "%" + part
		if char, err := url.PathUnescape(parts[i+1][:min(3, len(part)+1)]); err == nil {
			parts[i+1] = char + part[2:]
		}
	}
	return strings.Join(parts, "")
}

func withoutParameters(segments []string) []string {
	bare := slices.Clone(segments)
	for i, segment := range bare {
		if end := strings.IndexAny(segment, ";?#"); end >= 0 {
			bare[i] = segment[:end]
		}
	}
	return bare
}

// isDotSegment allows for Windows, which ignores dots and spaces at the end of a name.
func isDotSegment(segment string) bool {
	return strings.Contains(segment, ".") && strings.Trim(segment, ". ") == ""
}

func parsePathPattern(text string) (pathReadings, error) {
	pattern, err := ParsePath(text)
	if err != nil {
		return pathReadings{}, err
	}
	if strings.Count(strings.Join(pattern.readings[1], "/"), "*") != strings.Count(text, "*") {
		return pathReadings{}, errors.New("its path has an encoded *; write * to match that too")
	}
	if slices.ContainsFunc(pattern.readings[0], func(segment string) bool { return segment != "**" && strings.Contains(segment, "**") }) {
		return pathReadings{}, errors.New("** must be a whole segment of the path, as in /docs/**/*.html")
	}
	return pattern.readings, nil
}

func (pattern pathReadings) match(path pathReadings) bool {
	for i := range pattern {
		if !matchWildcards(pattern[i], path[i], "**", matchSegment) {
			return false
		}
	}
	return true
}

// matchSegment never lets * match an empty segment, which a server may drop.
func matchSegment(pattern, segment string) bool {
	if segment == "" {
		return pattern == ""
	}
	return matchWildcards([]byte(pattern), []byte(segment), '*', func(want, got byte) bool { return want == got })
}

// matchWildcards reports whether items match a pattern in which star stands for any number of them.
// It returns only to the last star, so no input makes it take exponential time.
func matchWildcards[T comparable](pattern, items []T, star T, matches func(want, got T) bool) bool {
	next, afterStar, starEnd := 0, -1, 0
	for at := 0; at < len(items); {
		switch {
		case next < len(pattern) && pattern[next] == star:
			next++
			afterStar, starEnd = next, at
		case next < len(pattern) && matches(pattern[next], items[at]):
			next, at = next+1, at+1
		case afterStar >= 0:
			starEnd++
			next, at = afterStar, starEnd
		default:
			return false
		}
	}
	return !slices.ContainsFunc(pattern[next:], func(want T) bool { return want != star })
}
