package changes

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/rogpeppe/go-internal/diff"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/sys/safejson"
)

// A patch names a file that is over either limit, but does not show its text.
const (
	maxPatchedSize  = 16 << 20
	maxPatchedLines = 1 << 20
)

// Patch writes the changes as a unified diff, with git's headers for modes and links. What a diff cannot
// express goes in lines that begin with "#". If out is a terminal, control characters are escaped.
func Patch(out io.Writer, tree Tree) error {
	return throughPipe(EscapeForTerminal(out), func(pipe *os.File) error {
		_, err := patchTree(tree, patchRequest{safejson.Name(strings.Trim(tree.Prefix, "/")), safejson.Name(tree.Part)}, pipe)
		return err
	})
}

type patchRequest struct{ Prefix, Part safejson.Name }

var patchTree = jobAsOwner("changes-patch", func(t *openTree, request patchRequest, files []*os.File) (struct{}, error) {
	found, err := t.scan()
	if err != nil {
		return struct{}{}, err
	}
	uppers, lowers := cursorsIn(t.uppers), cursorsIn(t.lowers)
	defer uppers.close()
	defer lowers.close()
	p := patcher{
		prefix:  string(request.Prefix),
		openOld: func(st step) (int, error) { return lowers[st.Layer].OpenFile(st.path()) },
		openNew: func(st step) (int, error) { return uppers[st.Upper].OpenFile(st.path()) },
	}
	isOutside := func(st step) bool { return !hostpath.Within("/"+st.path(), "/"+string(request.Part)) }
	return struct{}{}, p.write(files[0], slices.DeleteFunc(found.Steps, isOutside))
})

type patcher struct {
	prefix           string
	openOld, openNew func(step) (int, error)
	out              *bufio.Writer
}

// fileVersion is a file before or after the change. A link's text is its target.
type fileVersion struct {
	fstree.Entry
	text []byte
	// omitted is why the text is left out: "Binary", "Large" or "Unreadable".
	omitted string
}

func (v fileVersion) gitMode() string {
	switch {
	case v.IsSymlink():
		return "120000"
	case !v.IsRegular():
		return ""
	case v.Mode&unix.S_IXUSR != 0:
		return "100755"
	}
	return "100644"
}

func readVersion(e fstree.Entry, st step, open func(step) (int, error)) (fileVersion, error) {
	v := fileVersion{Entry: e, text: []byte(e.Target)}
	if !e.IsRegular() {
		return v, nil
	}
	if e.Size > maxPatchedSize {
		v.omitted = "Large"
		return v, nil
	}
	fd, err := open(st)
	if errors.Is(err, unix.EACCES) {
		v.omitted = "Unreadable"
		return v, nil
	} else if err != nil {
		return v, err
	}
	defer unix.Close(fd)
	v.text = make([]byte, e.Size)
	length, err := fstree.ReadAt(fd, v.text, 0)
	if err != nil && !errors.Is(err, fstree.ErrShrank) {
		return v, err
	}
	if v.text = v.text[:length]; bytes.IndexByte(v.text, 0) >= 0 {
		v.omitted = "Binary"
	} else if bytes.Count(v.text, []byte("\n")) > maxPatchedLines {
		v.omitted = "Large"
	}
	return v, nil
}

func (p *patcher) write(out io.Writer, steps []step) error {
	p.out = bufio.NewWriter(out)
	for _, change := range changesOf("", steps) {
		if change.Type != "file" && change.Type != "symlink" {
			fmt.Fprintf(p.out, "# %s %s %s\n", change.Kind, change.Type, p.name("", change.Path))
		}
	}
	// A file that takes a directory's place comes after the deletions that empty it.
	for _, late := range []bool{false, true} {
		for _, st := range steps {
			if st.Old.IsDir() == late {
				if err := p.writeStep(st); err != nil {
					return fstree.ErrorAt(st.path(), err)
				}
			}
		}
	}
	return withoutFileName(p.out.Flush())
}

func (p *patcher) writeStep(st step) error {
	before, errOld := readVersion(st.Old, st, p.openOld)
	after, errNew := readVersion(st.New, st, p.openNew)
	if err := errors.Join(errOld, errNew); err != nil {
		return err
	}
	switch {
	case before.IsSymlink() && after.IsSymlink() && before.Target == after.Target:
	case before.IsRegular() && after.IsRegular(), before.omitted != "", after.omitted != "":
		p.writeFile(st.path(), before, after)
	default:
		p.writeFile(st.path(), before, fileVersion{})
		p.writeFile(st.path(), fileVersion{}, after)
	}
	_, err := p.out.Write(nil) // this returns any earlier error
	return withoutFileName(err)
}

func (p *patcher) writeFile(path string, before, after fileVersion) {
	const emptyBlob = "e69de29" // without this hash, patch(1) takes the removal of an empty file for a mistake
	oldMode, newMode := before.gitMode(), after.gitMode()
	oldName, newName := p.name("a/", path), p.name("b/", path)
	header := fmt.Sprintf("diff --git %s %s\n", oldName, newName)
	var modes string
	switch {
	case oldMode == "" && newMode == "":
		return
	case oldMode == "":
		oldName, modes = "/dev/null", "new file mode "+newMode+"\n"
	case newMode == "":
		newName, modes = "/dev/null", "deleted file mode "+oldMode+"\n"
		if len(before.text) == 0 {
			modes += "index " + emptyBlob + "..0000000\n"
		}
	case oldMode != newMode:
		modes = "old mode " + oldMode + "\nnew mode " + newMode + "\n"
	}
	edited := before.IsRegular() && after.IsRegular()
	if usual := []uint32{0o644, 0o755}; edited && before.Mode != after.Mode && (modes == "" || !slices.Contains(usual, after.Perm())) {
		fmt.Fprintf(p.out, "# mode of %s: %04o to %04o\n", p.name("", path), before.Perm(), after.Perm())
	}
	same := bytes.Equal(before.text, after.text)
	if omitted := max(before.omitted, after.omitted); omitted != "" {
		if !same || !edited || len(before.text) == 0 {
			fmt.Fprintf(p.out, "# %s files %s and %s differ\n", omitted, oldName, newName)
		}
		if same = true; !edited {
			return
		}
	}
	if modes != "" || !same {
		fmt.Fprint(p.out, header, modes)
	}
	if !same {
		const headerLines = 3
		hunks := bytes.SplitN(diff.Diff("", before.text, "", after.text), []byte("\n"), headerLines+1)[headerLines]
		fmt.Fprintf(p.out, "--- %s\n+++ %s\n%s", oldName, newName, hunks)
	}
}

func (p *patcher) name(side, path string) string {
	return gitQuote(side + fstree.Join(p.prefix, path))
}
