package changes

import (
	"fmt"
	"slices"
	"strings"

	"github.com/lockrun/lockrun/internal/sys/display"
)

const (
	// A list of up to longestPlainList changes is never folded.
	longestPlainList = 20
	// A generated directory is folded from leastGenerated changes on. Any other is once its additions, or its
	// deletions, would take more than mostLines lines.
	leastGenerated = 10
	mostLines      = 50
	// deepestFold bounds the work on a very deep tree.
	deepestFold = 32
)

// Folding says which directories [Fold] may put on one line.
type Folding int

// The kinds of folding.
const (
	FoldNothing Folding = iota
	// FoldGenerated folds directories that only tools write, such as node_modules.
	FoldGenerated
	// FoldLarge also folds many additions or deletions in any directory. Its modified files stay in sight.
	FoldLarge
)

func isGeneratedDir(name string) bool {
	return slices.Contains([]string{
		"node_modules", "bower_components", ".pnpm-store", ".next", ".nuxt", ".turbo", ".venv", "venv", "site-packages", "__pycache__",
		".tox", ".nox", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".gradle", ".terraform", ".git",
	}, name)
}

// Line is one change, or a folded directory.
type Line struct {
	Change
	// folded counts a directory's changes, in the order of kinds.
	folded [3]int
}

var kinds = [3]string{Added, Modified, Deleted}

// IsFolded reports whether the line stands for the changes in a directory.
func (l Line) IsFolded() bool { return l.folded != [3]int{} }

// Unmarked is [Line.String] without the mark of a file that the host would run.
func (l Line) Unmarked() string {
	if !l.IsFolded() {
		return l.Change.String()
	}
	var counts []string
	for i, count := range l.folded {
		if count > 0 {
			counts = append(counts, fmt.Sprint(count, " ", kinds[i]))
		}
	}
	return fmt.Sprintf("%s %s (%s)", l.Letter(), display.QuotePath(l.Path+"/"), strings.Join(counts, ", "))
}

// String returns the line as it is shown to a person.
func (l Line) String() string {
	if l.RunsOnHost {
		return l.Unmarked() + "  (! runs on the host)"
	}
	return l.Unmarked()
}

// Fold turns a list, in which each directory's changes are together, into lines. A file that the host would run always has its own.
func Fold(list []Change, folding Folding) []Line {
	lines := make([]Line, len(list))
	for i, change := range list {
		lines[i].Change = change
	}
	if folding == FoldNothing || len(list) <= longestPlainList {
		return lines
	}
	return folding.foldEntries(lines, 0, 0)
}

// foldEntries folds the subdirectories of one directory. Their names begin at the offset start in each path.
func (f Folding) foldEntries(lines []Line, start, depth int) (folded []Line) {
	for len(lines) > 0 {
		first := lines[0]
		name, _, inDir := strings.Cut(first.Path[start:], "/")
		if !inDir || depth == deepestFold {
			folded, lines = append(folded, first), lines[1:]
			continue
		}
		dir := first.Path[:start+len(name)]
		count, isTop := 0, false
		for ; count < len(lines) && lines[count].Dir == first.Dir && strings.HasPrefix(lines[count].Path, first.Path[:len(dir)+1]); count++ {
			isTop = isTop || len(dir) <= len(lines[count].Top)
		}
		inside := f.foldEntries(lines[:count], len(dir)+1, depth+1)
		switch {
		case isTop:
		case isGeneratedDir(name) && count >= leastGenerated:
			inside = merge(inside, dir, 1, kinds[:]...)
		case f == FoldLarge:
			inside = merge(merge(inside, dir, mostLines+1, Deleted), dir, mostLines+1, Added)
		}
		folded, lines = append(folded, inside...), lines[count:]
	}
	return folded
}

// merge replaces the unmarked lines of some kinds by one for dir, if there are at least that many.
func merge(lines []Line, dir string, least int, ofKinds ...string) []Line {
	merged := []Line{{Change: Change{Path: dir, Dir: lines[0].Dir, Type: "directory"}}}
	for _, line := range lines {
		if line.RunsOnHost || !slices.Contains(ofKinds, line.Kind) {
			merged = append(merged, line)
			continue
		}
		sum := &merged[0]
		if !line.IsFolded() {
			line.folded[slices.Index(kinds[:], line.Kind)] = 1
		}
		for i, count := range line.folded {
			sum.folded[i] += count
		}
		if sum.Kind == "" {
			sum.Kind = line.Kind
		} else if sum.Kind != line.Kind {
			sum.Kind = Modified
		}
	}
	if len(lines)-(len(merged)-1) < least {
		return lines
	}
	return merged
}

// RunByHost returns the paths of the changes that have [Change.RunsOnHost].
func RunByHost(list []Change) (paths []string) {
	for _, change := range list {
		if change.RunsOnHost {
			paths = append(paths, change.Path)
		}
	}
	return paths
}
