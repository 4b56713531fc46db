package lockrun

import (
	"context"
	"io"
)

// Image describes a stored image.
type Image struct {
	// Name is "" for an image that has none.
	Name      string `json:"name"`
	ID        string `json:"id"`
	Digest    string `json:"digest"`
	Platform  string `json:"platform"`
	Created   string `json:"created"`
	Layers    int    `json:"layers"`
	SizeBytes int64  `json:"size_bytes"`
}

// ImageRemoval is what was removed from the store.
type ImageRemoval struct {
	Names  []string `json:"names"`
	Images []string `json:"images"`
	// InUse has the images that were kept because a sandbox or a box uses them.
	InUse      []string `json:"in_use"`
	FreedBytes int64    `json:"freed_bytes"`
}

// PullOptions are those of [Client.PullImage].
type PullOptions struct {
	// Platform, such as "linux/arm64", replaces this host's.
	Platform string `flag:"platform"`
}

// PullImage fetches an image from its registry, or updates it.
func (c *Client) PullImage(ctx context.Context, ref string, options *PullOptions) (*Image, error) {
	return report[*Image](ctx, c, newCall("image pull", options, ref))
}

// ImportImageOptions are those of [Client.ImportImage].
type ImportImageOptions struct {
	// Ref is the name or tag of the image to take from an archive that has several.
	Ref      string `flag:"ref"`
	Platform string `flag:"platform"`
}

// ImportImage stores an archive under a name. The archive is a tar of an OCI layout or of a root filesystem, or is from docker save.
func (c *Client) ImportImage(ctx context.Context, ref string, from io.Reader, options *ImportImageOptions) (*Image, error) {
	return report[*Image](ctx, c, newCall("image import", options, "-", ref).from(from))
}

// ImportImageFile is [Client.ImportImage] for an archive, or the directory of an OCI layout, on the host.
func (c *Client) ImportImageFile(ctx context.Context, ref, path string, options *ImportImageOptions) (*Image, error) {
	path, err := spellHostPath(path)
	if err != nil {
		return nil, err
	}
	return report[*Image](ctx, c, newCall("image import", options, path, ref))
}

// ExportImage writes an image as a tar for docker load, skopeo or umoci.
func (c *Client) ExportImage(ctx context.Context, ref string, to io.Writer) error {
	return c.tell(ctx, call{verb: "image export", operands: []string{ref}, stdout: to})
}

// ListImages describes the stored images.
func (c *Client) ListImages(ctx context.Context) ([]Image, error) {
	return report[[]Image](ctx, c, newCall("image ls", nil))
}

// RemoveImages removes names, and each image that loses its last one.
func (c *Client) RemoveImages(ctx context.Context, refs []string, options *ForceOptions) (*ImageRemoval, error) {
	return report[*ImageRemoval](ctx, c, newCall("image rm", options, refs...))
}

// PruneOptions are those of [Client.PruneImages] and [Client.PruneHomes].
type PruneOptions struct {
	// All removes every one that is not in use.
	All bool `flag:"all"`
}

// PruneImages removes the images without a name, and what no image needs.
func (c *Client) PruneImages(ctx context.Context, options *PruneOptions) (*ImageRemoval, error) {
	return report[*ImageRemoval](ctx, c, newCall("image prune", options))
}
