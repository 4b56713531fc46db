package changes

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"

	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/sys/safejson"
)

const manifestVersion = 1

// manifest records a copy as it was made. Its file is lines of JSON: these fields, and then a manifestEntry
// for each path. A nil manifest is empty.
type manifest struct {
	Version int `json:"version"`
	// Began is a time before the first file was read.
	Began int64 `json:"began"`
	// Settled is a time after the last file was written, so any later write gives a file a new ctime.
	// It is 0 on a filesystem where a write may not do so.
	Settled int64 `json:"settled"`
	// LeftOut are the paths that were not copied, and the directories that could not be listed.
	LeftOut []safejson.Name `json:"left_out,omitempty"`

	// dirs has the entries of each directory, by name.
	dirs map[string]map[string]fstree.Entry
}

type manifestEntry struct {
	Path safejson.Name `json:"path"`
	fstree.Entry
}

func writeManifest(path string, header manifest, entries []manifestEntry) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	buffer := bufio.NewWriterSize(file, 64<<10)
	encoder := json.NewEncoder(buffer)
	err = encoder.Encode(header)
	for i := 0; err == nil && i < len(entries); i++ {
		err = encoder.Encode(&entries[i])
	}
	return errors.Join(err, buffer.Flush(), file.Close())
}

func readManifest(file io.Reader) (*manifest, error) {
	m := &manifest{dirs: map[string]map[string]fstree.Entry{}}
	decoder := json.NewDecoder(bufio.NewReaderSize(io.LimitReader(file, maxStoredSize), 64<<10))
	err := decoder.Decode(m)
	if err == nil {
		err = checkVersion(m.Version, manifestVersion)
	}
	for i := 0; err == nil && i < len(m.LeftOut); i++ {
		err = checkPath(m.LeftOut[i])
	}
	for err == nil && decoder.More() {
		var line manifestEntry
		if err = decoder.Decode(&line); err == nil {
			err = checkPath(line.Path)
		}
		m.set(string(line.Path), line.Entry)
	}
	if err != nil {
		return nil, fmt.Errorf("the copy's manifest: %w", err)
	}
	return m, nil
}

func (m *manifest) set(path string, e fstree.Entry) {
	parent, name := fstree.Split(path)
	if m.dirs[parent] == nil {
		m.dirs[parent] = map[string]fstree.Entry{}
	}
	m.dirs[parent][name] = e
}

func (m *manifest) names(dir string) []string {
	if m == nil {
		return nil
	}
	return slices.Collect(maps.Keys(m.dirs[dir]))
}

func (m *manifest) entry(dir, name string) fstree.Entry {
	if m == nil {
		return fstree.Entry{}
	}
	return m.dirs[dir][name]
}

// provesUntouched reports whether a file of the copy is certain to be as it was copied.
func (m *manifest) provesUntouched(now, copied fstree.Entry) bool {
	return m != nil && seemsUntouched(now, copied) && now.Inode == copied.Inode && now.Ctime == copied.Ctime && !changedAfter(copied, m.Settled)
}

// seemsUntouched compares only what survives when the copy is itself copied, as a box's is by a rollback.
func seemsUntouched(now, copied fstree.Entry) bool {
	return copied.Exists() && !copied.IsDir() && now.Mode == copied.Mode && now.Size == copied.Size && now.Target == copied.Target &&
		(now.Mtime == copied.Mtime || !copied.IsRegular())
}
