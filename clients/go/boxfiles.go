package lockrun

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"strings"
	"time"
)

// FileOptions are those of most operations on a box's files.
//
// A path is resolved inside the box, from its working directory and under its whole policy. "~" is the box's HOME.
type FileOptions struct {
	User string `flag:"user"`
}

// Entry describes a file in a box.
type Entry struct {
	// Name and Target have the exact bytes, which need not be UTF-8.
	Name string `json:"name"`
	// Type is "file", "directory", "symlink", "fifo", "socket" or "device".
	Type string `json:"type"`
	Size int64  `json:"size"`
	// Mode has the permission bits, as chmod takes them.
	Mode     uint32    `json:"mode"`
	Modified time.Time `json:"modified"`
	UID      int       `json:"uid"`
	GID      int       `json:"gid"`
	// Target is where a symbolic link leads.
	Target string `json:"target"`
}

// UnmarshalJSON reads an entry as lockrun prints it, where a name that is not UTF-8 is an object.
func (e *Entry) UnmarshalJSON(text []byte) error {
	type plain Entry
	fields := struct {
		*plain
		Name   *exactPath `json:"name"`
		Target *exactPath `json:"target"`
	}{(*plain)(e), (*exactPath)(&e.Name), (*exactPath)(&e.Target)}
	return json.Unmarshal(text, &fields)
}

// exactPath is a path that lockrun prints as a string, or as {"bytes": BASE64} if it is not UTF-8.
type exactPath string

func (p *exactPath) UnmarshalJSON(text []byte) error {
	if text[0] != '{' {
		return json.Unmarshal(text, (*string)(p))
	}
	var exact struct{ Bytes []byte }
	err := json.Unmarshal(text, &exact)
	*p = exactPath(exact.Bytes)
	return err
}

// ReadFile returns a file's content.
func (b *Box) ReadFile(ctx context.Context, path string, options *FileOptions) ([]byte, error) {
	return b.client.output(ctx, b.newCall("read", options, path))
}

// Read copies a file to a writer.
func (b *Box) Read(ctx context.Context, path string, to io.Writer, options *FileOptions) error {
	return b.client.tell(ctx, b.newCall("read", options, path).to(to))
}

// WriteFile is [Box.Write] for content that is in memory.
func (b *Box) WriteFile(ctx context.Context, path string, content []byte, options *FileOptions) error {
	return b.Write(ctx, path, bytes.NewReader(content), options)
}

// Write replaces a file with what a reader has, completely or not at all, and makes its parent directories.
func (b *Box) Write(ctx context.Context, path string, from io.Reader, options *FileOptions) error {
	return b.client.tell(ctx, b.newCall("write", options, path).from(from))
}

// Files lists a directory, sorted by name.
func (b *Box) Files(ctx context.Context, dir string, options *FileOptions) ([]Entry, error) {
	return report[[]Entry](ctx, b.client, b.newCall("files", options, dir))
}

// StatOptions are those of [Box.Stat].
type StatOptions struct {
	User string `flag:"user"`
	// Dereference describes what a symbolic link leads to, and not the link.
	Dereference bool `flag:"dereference"`
}

// Stat describes a file.
func (b *Box) Stat(ctx context.Context, path string, options *StatOptions) (*Entry, error) {
	return report[*Entry](ctx, b.client, b.newCall("stat", options, path))
}

// Mkdir makes a directory and its parents, unless they exist.
func (b *Box) Mkdir(ctx context.Context, path string, options *FileOptions) (*Entry, error) {
	return report[*Entry](ctx, b.client, b.newCall("mkdir", options, path))
}

// RemoveOptions are those of [Box.Remove].
type RemoveOptions struct {
	User string `flag:"user"`
	// Recursive removes a directory with all that is in it, and Force ignores a missing path.
	Recursive bool `flag:"recursive"`
	Force     bool `flag:"force"`
}

// Remove removes a file or an empty directory.
func (b *Box) Remove(ctx context.Context, path string, options *RemoveOptions) error {
	return b.client.tell(ctx, b.newCall("remove", options, path))
}

// Move renames a file or a tree, or moves it into a directory, as mv does.
func (b *Box) Move(ctx context.Context, from, to string, options *FileOptions) (*Entry, error) {
	return report[*Entry](ctx, b.client, b.newCall("move", options, from, to))
}

// CopyTo copies a file or a tree into the box, by the rules of docker cp.
func (b *Box) CopyTo(ctx context.Context, hostPath, boxPath string, options *FileOptions) error {
	hostPath, err := spellHostPath(hostPath)
	if err != nil {
		return err
	}
	return b.client.tell(ctx, newCall("box cp", options, hostPath, b.name+":"+boxPath))
}

// CopyFrom copies a file or a tree out of the box, by the rules of docker cp.
func (b *Box) CopyFrom(ctx context.Context, boxPath, hostPath string, options *FileOptions) error {
	hostPath, err := spellHostPath(hostPath)
	if err != nil {
		return err
	}
	return b.client.tell(ctx, newCall("box cp", options, b.name+":"+boxPath, hostPath))
}

// spellHostPath keeps lockrun from taking a path for NAME:PATH or for "-". It cleans nothing, since a final "/" or "/." has a meaning.
func spellHostPath(path string) (string, error) {
	switch {
	case path == "":
		return "", failure("the host's path is empty")
	case strings.HasPrefix(path, "/"):
		return path, nil
	}
	return "./" + path, nil
}

// ExportOptions are those of [Box.ExportTar].
type ExportOptions struct {
	User string `flag:"user"`
	// Exclude leaves out what matches. A pattern without a slash matches a name at any depth.
	Exclude    []string `flag:"exclude"`
	KeepOwners bool     `flag:"keep-owners"`
}

// ExportTar writes a directory's content as a tar.
func (b *Box) ExportTar(ctx context.Context, dir string, to io.Writer, options *ExportOptions) error {
	return b.client.tell(ctx, b.newCall("export", options, dir).to(to))
}

// ImportOptions are those of [Box.ImportTar].
type ImportOptions struct {
	User       string `flag:"user"`
	KeepOwners bool   `flag:"keep-owners"`
}

// ImportTar unpacks a tar, which may be gzipped, in a directory.
func (b *Box) ImportTar(ctx context.Context, dir string, from io.Reader, options *ImportOptions) error {
	return b.client.tell(ctx, b.newCall("import", options, dir).from(from))
}
