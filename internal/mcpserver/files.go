package mcpserver

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"strings"

	lockrun "github.com/lockrun/lockrun/clients/go"
	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/sys/display"
)

const maxEditedBytes = 16 << 20

// absolute returns a path in the box as an absolute one.
func (p *boxPolicy) absolute(name string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join(p.workdir, name)
}

// explain adds the policy to an error about a file, where that may be the cause.
func (p *boxPolicy) explain(name string, err error) error {
	isElsewhere := !hostpath.Within(p.absolute(name), p.workdir)
	if errors.Is(err, lockrun.ErrPermissionDenied) || errors.Is(err, lockrun.ErrNoSuchFile) && isElsewhere {
		return fmt.Errorf("%w\nThe operator's policy decides which paths the sandbox can use. The working directory is %s. %s", err, p.startDir, p.describeFiles())
	}
	return err
}

type readArgs struct {
	Path   string `json:"path" jsonschema:"a path in the sandbox"`
	Offset uint32 `json:"offset,omitempty" jsonschema:"the line to start at, counted from 1"`
	Limit  uint32 `json:"limit,omitempty" jsonschema:"the most lines to return"`
}

// lineSkipper drops some lines, and passes the rest on.
type lineSkipper struct {
	left int
	to   *headWriter
}

func (w *lineSkipper) Write(data []byte) (int, error) {
	rest := data
	for w.left > 0 && len(rest) > 0 {
		var ended bool
		if _, rest, ended = bytes.Cut(rest, []byte("\n")); ended {
			w.left--
		}
	}
	_, err := w.to.Write(rest)
	return len(data), err
}

func (s *session) readFile(ctx context.Context, r *reply, args readArgs) error {
	first := max(int(args.Offset), 1)
	content := &headWriter{limit: max(maxImageBytes, r.policy.maxText) + 1} // a byte more than fits shows that there is more
	err := s.box.Read(ctx, args.Path, &lineSkipper{left: first - 1, to: content}, nil)
	if err != nil && !errors.Is(err, errFull) {
		return r.policy.explain(args.Path, err)
	}
	isImage := first == 1 && imageType(content.data) != ""
	switch {
	case len(content.data) == 0 && first > 1:
		return fmt.Errorf("the file has fewer than %d lines", first)
	case len(content.data) == 0:
		r.note("the file is empty")
	case isImage && r.addImage(content.data):
	case bytes.IndexByte(content.data[:min(len(content.data), r.policy.maxText)], 0) >= 0:
		return fmt.Errorf("the file is neither text nor an image of up to %d MiB and %d pixels a side; use run_command or run_code on it",
			maxImageBytes>>20, maxImageSide)
	default:
		r.addFileText(validText(string(content.data)), first, int(args.Limit))
	}
	return nil
}

// addFileText adds the whole lines that fit, or at most limit of them if that is not 0, and says how to read on. first is the first one's number.
func (r *reply) addFileText(text string, first, limit int) {
	size, count := 0, 0
	for line := range strings.Lines(text) {
		if size+len(line) > r.policy.maxText || limit > 0 && count == limit {
			break
		}
		size, count = size+len(line), count+1
	}
	if count == 0 {
		r.add(text[:characterStart(text, r.policy.maxText)])
		r.note("line %d is too long to show whole; read its rest with run_command, or go on with offset %d", first, first+1)
		return
	}
	if r.add(text[:size]); size < len(text) {
		r.note("these are lines %d to %d; go on with offset %d", first, first+count-1, first+count)
	}
}

type writeArgs struct {
	Path    string `json:"path" jsonschema:"a path in the sandbox"`
	Content string `json:"content" jsonschema:"the file's whole text"`
}

func (s *session) writeFile(ctx context.Context, r *reply, args writeArgs) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	if err := s.box.Write(ctx, args.Path, strings.NewReader(args.Content), nil); err != nil {
		return r.policy.explain(args.Path, err)
	}
	r.addf("wrote %d bytes to %s", len(args.Content), display.QuotePath(args.Path))
	return nil
}

type editArgs struct {
	Path       string `json:"path" jsonschema:"a path in the sandbox"`
	OldText    string `json:"old_text" jsonschema:"the text to replace, with its exact whitespace"`
	NewText    string `json:"new_text" jsonschema:"the text to put in its place"`
	ReplaceAll bool   `json:"replace_all,omitempty" jsonschema:"replace every occurrence"`
}

func (s *session) editFile(ctx context.Context, r *reply, args editArgs) error {
	if args.OldText == "" {
		return errors.New("old_text is empty; write_file makes a new file")
	}
	s.writing.Lock()
	defer s.writing.Unlock()
	content := &headWriter{limit: maxEditedBytes}
	err := s.box.Read(ctx, args.Path, content, nil)
	if err != nil && !errors.Is(err, errFull) {
		return r.policy.explain(args.Path, err)
	}
	text := string(content.data)
	count := strings.Count(text, args.OldText)
	switch {
	case err != nil || len(text)+count*(len(args.NewText)-len(args.OldText)) > maxEditedBytes:
		return fmt.Errorf("edit_file is for files of up to %d MiB; use run_command", maxEditedBytes>>20)
	case count == 0:
		return errors.New("old_text is not in the file; read the file, and copy the text exactly")
	case count > 1 && !args.ReplaceAll:
		return fmt.Errorf("old_text occurs %d times; include more of the text around it, or set replace_all", count)
	}
	if err := s.box.Write(ctx, args.Path, strings.NewReader(strings.ReplaceAll(text, args.OldText, args.NewText)), nil); err != nil {
		return r.policy.explain(args.Path, err)
	}
	r.addf("edited %s; replacements: %d", display.QuotePath(args.Path), count)
	return nil
}

type listArgs struct {
	Path string `json:"path,omitempty" jsonschema:"a directory in the sandbox; by default the working directory"`
}

func (s *session) listFiles(ctx context.Context, r *reply, args listArgs) error {
	entries, err := s.box.Files(ctx, cmp.Or(args.Path, "."), nil)
	if err != nil {
		return r.policy.explain(args.Path, err)
	}
	if len(entries) == 0 {
		r.note("the directory is empty")
	}
	addLines(r, entries, func(entry lockrun.Entry) string {
		switch name := display.QuotePath(entry.Name); entry.Type {
		case "file":
			return fmt.Sprintf("%s\t%d", name, entry.Size)
		case "directory":
			return name + "/"
		case "symlink":
			return name + " -> " + display.QuotePath(entry.Target)
		default:
			return name + "\t" + entry.Type
		}
	})
	return nil
}
