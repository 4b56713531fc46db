package gitconfig

import (
	"path"
	"strings"
)

// AnchorCondition spells out what an includeIf's condition leaves to HOME and to its file's directory.
func AnchorCondition(condition, home, dir string) string {
	kind, pattern, _ := strings.Cut(condition, ":")
	if !isGitDir(kind) {
		return condition
	}
	switch first, rest, _ := strings.Cut(pattern, "/"); first {
	case "":
	case "~":
		pattern = escapeGlob(home) + "/" + rest
	case ".":
		pattern = escapeGlob(dir) + "/" + rest
	default:
		pattern = "/**/" + pattern
	}
	if strings.HasSuffix(pattern, "/") {
		pattern += "**"
	}
	return kind + ":" + pattern
}

// MoveCondition takes an anchored condition, and returns those that hold for the same repositories
// once the directory from appears at to.
func MoveCondition(condition, from, to string) (moved []string) {
	kind, pattern, _ := strings.Cut(condition, ":")
	if !isGitDir(kind) {
		return nil
	}
	if kind == "gitdir/i" {
		pattern, from = strings.ToLower(pattern), strings.ToLower(from)
	}
	// reached[i]: the components of from so far can be matched by parts[:i].
	parts := strings.Split(pattern, "/")
	reached := make([]bool, len(parts)+1)
	reached[0] = true
	for name := range strings.SplitSeq(from, "/") {
		next := make([]bool, len(reached))
		for i, part := range parts {
			if reached[i] && part == "**" {
				next[i], reached[i+1] = true, true
			} else if matches, _ := path.Match(strings.ReplaceAll(part, "[!", "[^"), name); reached[i] && matches {
				next[i+1] = true
			}
		}
		reached = next
	}
	for i := range reached {
		if reached[i] {
			moved = append(moved, kind+":"+path.Join(escapeGlob(to), path.Join(parts[i:]...)))
		}
	}
	return moved
}

func isGitDir(kind string) bool { return kind == "gitdir" || kind == "gitdir/i" }

func escapeGlob(literal string) string {
	for _, special := range []string{`\`, "*", "?", "["} {
		literal = strings.ReplaceAll(literal, special, `\`+special)
	}
	return literal
}
