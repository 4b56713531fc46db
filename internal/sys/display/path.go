package display

import (
	"fmt"
	"strconv"
	"strings"
)

// QuotePath returns a path as it is, or as a quoted string if it could be misread or could control a terminal.
func QuotePath(path string) string {
	if quoted := strconv.Quote(path); len(quoted) != len(path)+2 {
		return quoted
	}
	return path
}

// AbbreviatePath is [QuotePath] for a message. It leaves out the middle of a very long path.
func AbbreviatePath(path string) string {
	const kept = 100
	if len(path) > 3*kept {
		path = path[:kept] + "..." + path[len(path)-kept:]
	}
	return QuotePath(path)
}

// ListPaths names the first few paths for a message, and counts the rest.
func ListPaths(paths []string) string { return List(paths, 10, AbbreviatePath) }

// List quotes up to limit items for a message, and counts the rest.
func List(items []string, limit int, quote func(string) string) string {
	var names []string
	for _, item := range items[:min(limit, len(items))] {
		names = append(names, quote(item))
	}
	if len(items) > limit {
		names = append(names, fmt.Sprintf("and %d more", len(items)-limit))
	}
	return strings.Join(names, ", ")
}
