package store

import (
	"errors"
	"iter"
	"os"
	"path/filepath"
	"strconv"

	"github.com/lockrun/lockrun/internal/changes"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// A baseline is the state of a --cow directory before the sandbox first saw it. It reveals those of
// the host's later edits that move no ctime.

// TakeBaselines returns a single run's baselines, by directory.
func TakeBaselines(shares []policy.Share) (map[string]*changes.Baseline, error) {
	baselines := map[string]*changes.Baseline{}
	for _, dir := range directories(shares) {
		var err error
		if baselines[dir], err = changes.TakeBaseline(dir); err != nil {
			return nil, err
		}
	}
	return baselines, nil
}

// SaveBaselines stores one for each directory that a box has not yet seen.
func (s *Store) SaveBaselines(shares []policy.Share) error {
	for name, dir := range directories(shares) {
		if _, err := os.Lstat(s.Dir + "/" + CowDir + "/" + name); !errors.Is(err, os.ErrNotExist) {
			continue
		}
		baseline, err := changes.TakeBaseline(dir)
		if err != nil {
			return err
		}
		if err := os.MkdirAll(s.Dir+"/"+CowDir, 0o700); err != nil {
			return textfile.Plain(err)
		}
		if err := baseline.Save(baselineFile(s.Dir, name)); err != nil {
			return err
		}
	}
	return nil
}

// directories yields each share's name in the store, and its resolved path. It skips those that the view will refuse.
func directories(shares []policy.Share) iter.Seq2[string, string] {
	return func(yield func(name, dir string) bool) {
		for i, share := range shares {
			dir, err := filepath.EvalSymlinks(share.Source)
			if info, statErr := os.Stat(dir); err == nil && statErr == nil && info.IsDir() && !yield(strconv.Itoa(i), dir) {
				return
			}
		}
	}
}

func baselineFile(storeDir, share string) string {
	return storeDir + "/" + CowDir + "/" + share + ".baseline"
}
