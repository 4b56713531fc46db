package sandbox

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"

	"github.com/lockrun/lockrun/internal/changes"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// baselines has a single run's baseline for each --cow directory. A box keeps its own in files.
type baselines map[string]*changes.Baseline

func baselineFile(store, share string) string {
	return store + "/" + CowDir + "/" + share + ".baseline"
}

// takeBaselines notes the state of each --cow directory that the sandbox has not yet seen.
func (s *sandbox) takeBaselines() (baselines, error) {
	taken := baselines{}
	for i, share := range s.policy.Cow {
		name := strconv.Itoa(i)
		dir, err := filepath.EvalSymlinks(share.Source)
		if info, statErr := os.Stat(dir); err != nil || statErr != nil || !info.IsDir() {
			continue // the view refuses it
		}
		if s.store.lasting {
			if _, err := os.Lstat(s.store.dir + "/" + CowDir + "/" + name); !errors.Is(err, os.ErrNotExist) {
				continue
			}
		}
		baseline, err := changes.TakeBaseline(dir)
		if err != nil {
			return nil, err
		}
		if !s.store.lasting {
			taken[dir] = baseline
			continue
		}
		if err := os.MkdirAll(s.store.dir+"/"+CowDir, 0o700); err != nil {
			return nil, textfile.Plain(err)
		}
		if err := baseline.Save(baselineFile(s.store.dir, name)); err != nil {
			return nil, err
		}
	}
	return taken, nil
}
