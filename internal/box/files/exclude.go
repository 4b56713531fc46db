package files

import (
	"fmt"
	"path"
	"strings"

	"github.com/lockrun/lockrun/internal/fstree/glob"
)

// CompileExclusions reads the values of --exclude. The set matches an entry's name in the tar, with a slash in front.
func CompileExclusions(patterns []string) (*glob.Set, error) {
	var anchored []string
	for _, pattern := range patterns {
		// Such a pattern would match nothing, and the tar would have what the user meant to leave out.
		if first, _, _ := strings.Cut(path.Clean(pattern), "/"); !isName(first) || first == "~" {
			return nil, fmt.Errorf("--exclude %q: want a name, or a path inside the exported directory, such as ./build", pattern)
		}
		if _, err := glob.Compile(pattern); err != nil {
			return nil, fmt.Errorf("--exclude %w", err)
		}
		if !strings.Contains(strings.TrimRight(pattern, "/"), "/") {
			pattern = "**/" + pattern
		}
		anchored = append(anchored, "/"+pattern)
	}
	return glob.Compile(anchored...)
}

func (w *walker) isExcluded(name string, file openFile) bool {
	return w.excluded != nil && w.excluded.Matches("/"+name, file.IsDir())
}
