package lockrun

import (
	"context"
	"encoding/json"
	"time"
)

// Preset is a policy file that [Policy.Preset] can name.
type Preset struct {
	Name string `json:"name"`
	// Path is "" for a built-in preset.
	Path    string `json:"path"`
	Summary string `json:"summary"`
	Text    string `json:"text"`
}

// ListPresets returns the user's presets and the built-in ones.
func (c *Client) ListPresets(ctx context.Context) ([]Preset, error) {
	return report[[]Preset](ctx, c, newCall("preset ls", nil))
}

// ShowPreset returns one preset.
func (c *Client) ShowPreset(ctx context.Context, name string) (*Preset, error) {
	return report[*Preset](ctx, c, newCall("preset show", nil, name))
}

// Home is a HOME that lockrun keeps for a project, because [Policy.Home] was "project".
type Home struct {
	ID      string `json:"id"`
	Project string `json:"project"`
	// Orphaned is set if the project is gone.
	Orphaned  bool      `json:"orphaned"`
	Path      string    `json:"path"`
	LastUsed  time.Time `json:"last_used"`
	SizeBytes int64     `json:"size_bytes"`
}

// UnmarshalJSON reads a home as lockrun prints it, where a project's path that is not UTF-8 is an object.
func (h *Home) UnmarshalJSON(text []byte) error {
	type plain Home
	fields := struct {
		*plain
		Project *exactPath `json:"project"`
	}{(*plain)(h), (*exactPath)(&h.Project)}
	return json.Unmarshal(text, &fields)
}

// ListHomes describes the kept homes.
func (c *Client) ListHomes(ctx context.Context) ([]Home, error) {
	return report[[]Home](ctx, c, newCall("home ls", nil))
}

type removedHomes struct {
	IDs []string `json:"removed"`
}

// RemoveHomes removes the homes of projects, each given by its directory or a home's id, and returns their ids.
// With none, it removes that of the working directory's project.
func (c *Client) RemoveHomes(ctx context.Context, projects ...string) ([]string, error) {
	removed, err := report[removedHomes](ctx, c, newCall("home rm", nil, projects...))
	return removed.IDs, err
}

// PruneHomes removes the homes of projects that are gone, and returns their ids.
func (c *Client) PruneHomes(ctx context.Context, options *PruneOptions) ([]string, error) {
	removed, err := report[removedHomes](ctx, c, newCall("home prune", options))
	return removed.IDs, err
}
