package policy

import (
	"strings"

	"github.com/lockrun/lockrun/internal/fstree/glob"
)

// ProtectedInProjects matches, in any directory, the files that the built-in project preset keeps read-only
// because the host's programs run them. The preset is part of the program, so an error in it is a bug.
func ProtectedInProjects() *glob.Set {
	text, err := builtInPresets.ReadFile("presets/project" + presetSuffix)
	if err != nil {
		panic(err)
	}
	entries, err := Entries(text)
	if err != nil {
		panic(err)
	}
	var patterns []string
	for _, entry := range entries {
		for _, value := range entry.Values {
			if entry.Key == "protect" {
				patterns = append(patterns, strings.TrimPrefix(value, projectRoot))
			}
		}
	}
	set, err := glob.Compile(patterns...)
	if err != nil {
		panic(err)
	}
	return set
}
