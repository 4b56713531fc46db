package event

import (
	"fmt"

	"github.com/lockrun/lockrun/internal/sys/display"
)

// UnfinishedApply says that an earlier apply to a directory was interrupted. Its changes are kept under ID.
type UnfinishedApply struct{ Dir, ID string }

func (e UnfinishedApply) Message() string {
	return fmt.Sprintf("an earlier apply to %s was cut short: finish it with `lockrun changes apply %s`", e.Dir, e.ID)
}

// PathsLeftInPlace names the host's files that stay although the sandbox removed or renamed their directory.
// Paths are relative to Dir.
type PathsLeftInPlace struct {
	Dir   string
	Paths []string
}

func (e PathsLeftInPlace) Message() string {
	return fmt.Sprintf("left in %s, since the sandbox could not see or move them: %s", display.AbbreviatePath(e.Dir), display.ListPaths(e.Paths))
}
