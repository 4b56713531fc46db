package lockrun

import (
	"context"
	"io"
	"time"
)

// Diff lists what has changed beneath a directory since the box was made. dir is absolute, and "/" is the whole box.
func (b *Box) Diff(ctx context.Context, dir string) ([]Change, error) {
	return report[[]Change](ctx, b.client, b.newCall("diff", nil, dir))
}

// Patch writes the changes of [Box.Diff] as a unified diff.
func (b *Box) Patch(ctx context.Context, dir string, to io.Writer) error {
	return b.client.tell(ctx, b.newCall("diff", nil, dir).withFlags("--patch").to(to))
}

// Snapshot saves the box's files under a tag, and replaces any snapshot that has it.
func (b *Box) Snapshot(ctx context.Context, tag string) error {
	return b.client.tell(ctx, b.newCall("snapshot", nil, tag))
}

// Snapshots returns the tags of the box's snapshots.
func (b *Box) Snapshots(ctx context.Context) ([]string, error) {
	return report[[]string](ctx, b.client, b.newCall("snapshot", nil))
}

// DeleteSnapshot removes a snapshot.
func (b *Box) DeleteSnapshot(ctx context.Context, tag string) error {
	return b.client.tell(ctx, b.newCall("snapshot", nil, tag).withFlags("--delete"))
}

// Rollback returns the box's files to a snapshot or, if tag is "", to how they began. It ends the box's processes.
func (b *Box) Rollback(ctx context.Context, tag string) error {
	if tag == "" {
		return b.client.tell(ctx, b.newCall("rollback", nil))
	}
	return b.client.tell(ctx, b.newCall("rollback", nil, tag))
}

// ForkOptions are those of [Box.Fork].
type ForkOptions struct {
	// From is a snapshot to start from, in place of the files as they are.
	From string        `flag:"from"`
	TTL  time.Duration `flag:"ttl"`
}

// Fork makes a box with this one's policy and files. If name is "", the fork gets a random one. [Box.Close] removes it.
func (b *Box) Fork(ctx context.Context, name string, options *ForkOptions) (*Box, error) {
	forks, err := b.ForkMany(ctx, []string{name}, options)
	if err != nil {
		return nil, err
	}
	return forks[0], nil
}

// ForkMany is [Box.Fork] for any number of names in one call. make([]string, n) asks for n forks with random names.
func (b *Box) ForkMany(ctx context.Context, names []string, options *ForkOptions) ([]*Box, error) {
	return b.client.makeBoxes(ctx, b.newCall("fork", options), names)
}

// ApplyOptions choose the changes to write to the host. The others are kept.
type ApplyOptions struct {
	// Only is nil for all changes. An empty list is refused, since it is more likely a filter that matched nothing.
	Only   []string `flag:"only"`
	Except []string `flag:"except"`
	// Force overwrites what has changed on the host, where otherwise the error is [ErrConflict].
	Force bool `flag:"force"`
}

func (o *ApplyOptions) check() error {
	if o != nil && o.Only != nil && len(o.Only) == 0 {
		return failure("the list in Only is empty; pass nil to apply every change")
	}
	return nil
}

// Apply writes the changes in the Cow directories to the host, and returns what it wrote. It ends the box's processes.
func (b *Box) Apply(ctx context.Context, options *ApplyOptions) ([]Change, error) {
	if err := options.check(); err != nil {
		return nil, err
	}
	return report[[]Change](ctx, b.client, b.newCall("apply", options))
}

// Commit stores the box's root filesystem as an image with this name, and returns its id.
func (b *Box) Commit(ctx context.Context, ref string) (string, error) {
	image, err := report[Image](ctx, b.client, b.newCall("commit", nil, ref))
	return image.ID, err
}
