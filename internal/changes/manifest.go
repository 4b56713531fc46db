package changes

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/lockrun/lockrun/internal/sys/textfile"
)

const manifestVersion = 1

// manifest is what a copy began as. Its file is this header, then a manifestEntry for each path, in JSON.
// A nil one is empty.
type manifest struct {
	Version int `json:"version"`
	// Began is before the first file was read. A file of the copy whose ctime is before Settled cannot be
	// written without moving it.
	Began   int64 `json:"began"`
	Settled int64 `json:"settled"`
	// LeftOut are the paths that were not copied, and the directories that could not be listed.
	LeftOut []textfile.Name `json:"left_out,omitempty"`

	dirs map[string]map[string]node
}

type manifestEntry struct {
	Path textfile.Name `json:"path"`
	node
}

func readManifest(file io.Reader) (*manifest, error) {
	m := &manifest{dirs: map[string]map[string]node{}}
	decoder := json.NewDecoder(bufio.NewReader(io.LimitReader(file, maxStored)))
	err := decoder.Decode(m)
	if err == nil {
		err = checkVersion(m.Version, manifestVersion)
	}
	for i := 0; err == nil && i < len(m.LeftOut); i++ {
		err = checkPath(m.LeftOut[i])
	}
	for err == nil && decoder.More() {
		var entry manifestEntry
		if err = decoder.Decode(&entry); err == nil {
			err = checkPath(entry.Path)
		}
		parent, name := split(string(entry.Path))
		if m.dirs[parent] == nil {
			m.dirs[parent] = map[string]node{}
		}
		m.dirs[parent][name] = entry.node
	}
	if err != nil {
		return nil, fmt.Errorf("the copy's manifest: %w", err)
	}
	return m, nil
}

func (m *manifest) names(dir string) []string {
	if m == nil {
		return nil
	}
	return slices.Collect(maps.Keys(m.dirs[dir]))
}

func (m *manifest) look(dir, name string) node {
	if m == nil {
		return node{}
	}
	return m.dirs[dir][name]
}

// vouchesFor says whether a file of the copy is sure to be as it began.
func (m *manifest) vouchesFor(now, began node) bool {
	return seemsUntouched(now, began) && now.Inode == began.Inode && now.Ctime == began.Ctime && !began.changedAfter(m.Settled)
}

// seemsUntouched goes by what lasts when the copy is itself copied, as a box's is by a rollback.
func seemsUntouched(now, began node) bool {
	return began.exists() && !began.isDir() && now.Mode == began.Mode && now.Size == began.Size && now.Target == began.Target &&
		(now.Mtime == began.Mtime || !began.isFile())
}
