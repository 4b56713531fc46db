package changes

import (
	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// Unfinished goes once its caller uses ReportUnfinished.
func Unfinished(dir string) (line string) {
	ReportUnfinished(dir, func(e event.Event) { line = e.Message() })
	return line
}

// Notices goes once its caller uses LeftInPlace.
func Notices(id string) (lines []string) {
	for _, e := range LeftInPlace(id) {
		lines = append(lines, e.Message())
	}
	return lines
}

// Quote goes once its caller uses textfile.QuotePath.
func Quote(path string) string { return textfile.QuotePath(path) }
