package changes

import (
	"encoding/json"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"time"

	"github.com/lockrun/lockrun/internal/fstree/longpath"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

const (
	planVersion = 1
	// maxStored bounds a plan or a manifest. JSON can take six bytes for one of a path.
	maxStored = 8 * longpath.MaxTotal
)

// plan is the stored form of kept changes. docs/changes.md describes it.
type plan struct {
	Version int        `json:"version"`
	Created time.Time  `json:"created"`
	Trees   []treePlan `json:"trees"`
}

type treePlan struct {
	Dir textfile.Name `json:"dir"`
	// Mode is that of Dir itself.
	Mode uint32 `json:"mode"`
	findings
}

// findings are what a scan finds in a tree.
type findings struct {
	Steps []step `json:"steps"`
	// Spared are the paths that the sandbox could not see, and Stays those of them that it would have removed.
	Spared []textfile.Name `json:"spared,omitempty"`
	Stays  []textfile.Name `json:"stays,omitempty"`
}

func (p plan) changes() []Change {
	list := []Change{}
	for _, tree := range p.Trees {
		list = append(list, describe(string(tree.Dir), tree.Steps)...)
	}
	return list
}

func readPlan(file io.Reader) (p plan, err error) {
	err = json.NewDecoder(io.LimitReader(file, maxStored)).Decode(&p)
	if err == nil || p.Version > planVersion {
		err = checkVersion(p.Version, planVersion)
	}
	if err != nil {
		return plan{}, err
	}
	for _, tree := range p.Trees {
		if !filepath.IsAbs(string(tree.Dir)) {
			return plan{}, fmt.Errorf("the directory %s is not absolute", abridge(string(tree.Dir)))
		}
		for _, s := range tree.Steps {
			if err := s.validate(); err != nil {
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

func (s step) validate() error {
	if s.New.isSpecial() {
		return fmt.Errorf("%s is to be a socket or a device", abridge(s.path()))
	}
	if s.Link != "" {
		if err := checkPath(s.Link); err != nil {
			return err
		}
	}
	return checkPath(s.Path)
}

func checkVersion(version, known int) error {
	if version != known {
		return fmt.Errorf("it has format version %d, and this lockrun reads version %d", version, known)
	}
	return nil
}

func checkPath(path textfile.Name) error {
	for name := range strings.SplitSeq(string(path), "/") {
		if name == "" || name == "." || name == ".." || strings.ContainsRune(name, 0) {
			return fmt.Errorf("the path %s does not stay in its tree", abridge(string(path)))
		}
	}
	return nil
}
