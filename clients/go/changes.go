package lockrun

import (
	"context"
	"errors"
	"io"
	"time"
)

// KeptChanges is a set of changes that a single run stored and did not apply. Its ID is the run's [Result.Kept].
type KeptChanges struct {
	ID      string    `json:"id"`
	Created time.Time `json:"created"`
	State   string    `json:"state"`
	Dirs    []string  `json:"dirs"`
	Count   int       `json:"count"`
	// Error says why the set cannot be applied.
	Error string `json:"error"`

	// Changes, and the Conflicts that would stop an apply now, come only from [Client.ShowChanges].
	Changes   []Change `json:"changes"`
	Conflicts []string `json:"conflicts"`
}

// ListChanges describes every set of kept changes.
func (c *Client) ListChanges(ctx context.Context) ([]KeptChanges, error) {
	return report[[]KeptChanges](ctx, c, newCall("changes ls", nil))
}

// ShowChanges describes one set in full.
func (c *Client) ShowChanges(ctx context.Context, id string) (*KeptChanges, error) {
	return report[*KeptChanges](ctx, c, newCall("changes show", nil, id))
}

// PatchChanges writes a set as a unified diff from the host's files.
func (c *Client) PatchChanges(ctx context.Context, id string, to io.Writer) error {
	return c.tell(ctx, call{verb: "changes show", flags: []string{"--patch"}, operands: []string{id}, stdout: to})
}

// ApplyChanges writes a set, or a part of it, to the host, and returns what it wrote. The rest stays kept.
func (c *Client) ApplyChanges(ctx context.Context, id string, options *ApplyOptions) ([]Change, error) {
	if err := options.check(); err != nil {
		return nil, err
	}
	answer, err := c.do(ctx, newCall("changes apply", options, id))
	applied, reportErr := decode[KeptChanges](answer.stdout)
	if refusal := new(Error); errors.As(err, &refusal) && len(applied.Conflicts) > 0 { // only a box's verbs give codes
		refusal.Code = ErrConflict
	}
	if err != nil {
		return nil, err
	}
	return applied.Changes, reportErr
}

// DiscardChanges forgets a set.
func (c *Client) DiscardChanges(ctx context.Context, id string) error {
	return c.tell(ctx, newCall("changes discard", nil, id))
}
