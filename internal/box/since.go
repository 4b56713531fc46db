package box

import (
	"os"
	"path/filepath"
	"time"

	"github.com/lockrun/lockrun/internal/box/boxdir"
	"github.com/lockrun/lockrun/internal/changes"
	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// sinceFile says when the box began to see its --cow shares. It is among the box's files, so that snapshots have it.
const sinceFile = "since"

// makeFiles makes the directory of a box's files, as it is in a new box.
func makeFiles(dir string) error {
	if err := os.Mkdir(dir, 0o700); err != nil {
		return textfile.Plain(err)
	}
	return writeSince(dir)
}

func writeSince(files string) error {
	return boxdir.WriteFile(filepath.Join(files, sinceFile), changes.Now().AppendFormat(nil, time.RFC3339Nano), fstree.NoSync)
}

// since returns the zero time for a damaged file, which makes every change to an existing file a conflict.
func (b *Box) since() time.Time {
	text, _ := os.ReadFile(filepath.Join(b.filesDir(), sinceFile))
	since, _ := time.Parse(time.RFC3339Nano, string(text))
	return since
}
