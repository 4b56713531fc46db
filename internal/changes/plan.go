package changes

import (
	"encoding/json"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"time"

	"github.com/lockrun/lockrun/internal/fstree/longpath"
	"github.com/lockrun/lockrun/internal/sys/display"
	"github.com/lockrun/lockrun/internal/sys/safejson"
)

const (
	planVersion = 1
	// maxStoredSize bounds a plan, a manifest or a baseline. JSON can take six bytes for each byte of a path.
	maxStoredSize = 8 * longpath.MaxTotal
)

// plan is the stored form of kept changes, which docs/formats.md describes. It has nothing to do with an executor's plans.
type plan struct {
	Version int        `json:"version"`
	Created time.Time  `json:"created"`
	Trees   []treePlan `json:"trees"`
}

type treePlan struct {
	Dir safejson.Name `json:"dir"`
	// Mode has the permissions of Dir itself, so that they can be restored if an apply is killed while it has Dir unlocked.
	Mode uint32        `json:"mode"`
	Repo safejson.Name `json:"repo,omitempty"`
	scanResult
}

func (p plan) changes() []Change {
	list := []Change{}
	for _, tree := range p.Trees {
		list = append(list, markChanges(changesOf(string(tree.Dir), tree.Steps), tree.Steps, true)...)
	}
	return list
}

func (p plan) repo() string {
	if len(p.Trees) == 0 {
		return ""
	}
	return string(p.Trees[0].Repo)
}

func (p plan) count() (changes int) {
	for _, tree := range p.Trees {
		changes += len(changesOf("", tree.Steps))
	}
	return changes
}

// add leaves out a tree that has no step.
func (p *plan) add(tree treePlan) {
	if len(tree.Steps) > 0 {
		p.Trees = append(p.Trees, tree)
	}
}

func readPlan(file io.Reader) (p plan, err error) {
	err = json.NewDecoder(io.LimitReader(file, maxStoredSize)).Decode(&p)
	if err == nil || p.Version > planVersion {
		err = checkVersion(p.Version, planVersion)
	}
	if err != nil {
		return plan{}, err
	}
	for _, tree := range p.Trees {
		if !filepath.IsAbs(string(tree.Dir)) {
			return plan{}, fmt.Errorf("the directory %s is not absolute", display.AbbreviatePath(string(tree.Dir)))
		}
		for _, st := range tree.Steps {
			if err := st.validate(); err != nil {
				return plan{}, err
			}
		}
		for _, path := range tree.Spared {
			if err := checkPath(path); err != nil {
				return plan{}, err
			}
		}
	}
	return p, nil
}

func (st step) validate() error {
	if st.New.IsSpecial() {
		return fmt.Errorf("%s is to be a socket or a device", display.AbbreviatePath(st.path()))
	}
	if st.Link != "" {
		if err := checkPath(st.Link); err != nil {
			return err
		}
	}
	return checkPath(st.Path)
}

func checkVersion(version, known int) error {
	if version != known {
		return fmt.Errorf("it has format version %d, and this lockrun reads version %d", version, known)
	}
	return nil
}

func checkPath(path safejson.Name) error {
	for name := range strings.SplitSeq(string(path), "/") {
		if name == "" || name == "." || name == ".." || strings.ContainsRune(name, 0) {
			return fmt.Errorf("the path %s does not stay in its tree", display.AbbreviatePath(string(path)))
		}
	}
	return nil
}
