package image

import (
	"cmp"
	"errors"
	"slices"

	"github.com/lockrun/lockrun/internal/image/reference"
)

// Summary describes an image under one of its names.
type Summary struct {
	// Name is empty for an image that has none left.
	Name string `json:"name"`
	ID   string `json:"id"`
	// Digest is the registry's, for a pulled image.
	Digest   string `json:"digest"`
	Platform string `json:"platform"`
	Created  string `json:"created"`
	Layers   int    `json:"layers"`
	// Size is that of the uncompressed layers, shared ones included.
	Size int64 `json:"size_bytes"`
}

func (r record) summary(l nameRecord) Summary {
	s := Summary{Name: l.shortName(), ID: r.ID, Digest: l.Digest, Platform: r.Platform.String(), Created: r.Created, Layers: len(r.Diffs)}
	for _, d := range r.Diffs {
		s.Size += d.Size
	}
	return s
}

func (l nameRecord) shortName() string {
	if name, err := reference.Parse(l.Name); err == nil {
		return name.Short()
	}
	return l.Name
}

// List returns the stored images by name.
func List() ([]Summary, error) {
	list := []Summary{}
	s, err := findStore()
	if errors.Is(err, ErrNotStored) {
		return list, nil
	} else if err != nil {
		return nil, err
	}
	_ = s.cleanScratch() // a read-only store is still listed
	err = s.locked(func() error {
		c, err := s.readContents()
		if err != nil {
			return err
		}
		for _, r := range c.records {
			names := c.namesOf(r.ID)
			if len(names) == 0 {
				names = []nameRecord{{}}
			}
			for _, l := range names {
				list = append(list, r.summary(l))
			}
		}
		return nil
	})
	slices.SortFunc(list, func(a, b Summary) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID)) })
	return list, err
}
