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

	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// A file past either limit is named in a patch, and not shown.
const (
	maxPatchedSize  = 16 << 20
	maxPatchedLines = 1 << 20
)

// Patch writes the changes as a unified diff, with git's headers for modes and links. What that cannot
// carry is told in lines that begin with "#". If out is a terminal, control characters are escaped.
func Patch(out io.Writer, tree Tree) error {
	return throughPipe(EscapeForTerminal(out), func(pipe *os.File) error {
		_, err := patchTree(tree, textfile.Name(strings.Trim(tree.Prefix, "/")), pipe)
		return err
	})
}

var patchTree = ownersReader("changes-patch", func(s *source, prefix textfile.Name, files []*os.File) (struct{}, error) {
	found, err := s.scan()
	if err != nil {
		return struct{}{}, err
	}
	upper, done := cursorAt(s.upper)
	defer done()
	lowers := make([]*cursor, len(s.lowers))
	for i, top := range s.lowers {
		lowers[i], done = cursorAt(top)
		defer done()
	}
	p := patcher{
		prefix:  string(prefix),
		openOld: func(st step) (*os.File, error) { return lowers[st.Layer].open(st.path()) },
		openNew: func(st step) (*os.File, error) { return upper.open(st.path()) },
	}
	return struct{}{}, p.write(files[0], found.Steps)
})

type patcher struct {
	prefix           string
	openOld, openNew func(step) (*os.File, error)
	out              *bufio.Writer
}

// side is a file before or after, as a patch sees it. A link's text is its target.
type side struct {
	node
	text []byte
	// unfit is why the text is left out: "Binary", "Large" or "Unreadable".
	unfit string
}

func (s side) gitMode() string {
	switch {
	case s.isSymlink():
		return "120000"
	case !s.isFile():
		return ""
	case s.Mode&unix.S_IXUSR != 0:
		return "100755"
	}
	return "100644"
}

func readSide(n node, st step, open func(step) (*os.File, error)) (side, error) {
	s := side{node: n, text: []byte(n.Target)}
	if !n.isFile() {
		return s, nil
	}
	if n.Size > maxPatchedSize {
		s.unfit = "Large"
		return s, nil
	}
	file, err := open(st)
	if errors.Is(err, unix.EACCES) {
		s.unfit = "Unreadable"
		return s, nil
	} else if err != nil {
		return s, err
	}
	defer file.Close()
	if s.text, err = io.ReadAll(io.LimitReader(file, n.Size)); bytes.IndexByte(s.text, 0) >= 0 {
		s.unfit = "Binary"
	} else if bytes.Count(s.text, []byte("\n")) > maxPatchedLines {
		s.unfit = "Large"
	}
	return s, cause(err)
}

func (p *patcher) write(out io.Writer, steps []step) error {
	p.out = bufio.NewWriter(out)
	for _, change := range describe("", steps) {
		if change.Type != "file" && change.Type != "symlink" {
			fmt.Fprintf(p.out, "# %s %s %s\n", change.Kind, change.Type, p.name("", change.Path))
		}
	}
	// A file that takes a directory's place comes after the deletions that empty it.
	for _, late := range []bool{false, true} {
		for _, st := range steps {
			if st.Old.isDir() == late {
				if err := p.step(st); err != nil {
					return at(st.path(), err)
				}
			}
		}
	}
	return cause(p.out.Flush())
}

func (p *patcher) step(st step) error {
	before, errOld := readSide(st.Old, st, p.openOld)
	after, errNew := readSide(st.New, st, p.openNew)
	if err := errors.Join(errOld, errNew); err != nil {
		return err
	}
	switch {
	case before.isSymlink() && after.isSymlink() && before.Target == after.Target:
	case before.isFile() && after.isFile(), before.unfit != "", after.unfit != "":
		p.file(st.path(), before, after)
	default:
		p.file(st.path(), before, side{})
		p.file(st.path(), side{}, after)
	}
	_, err := p.out.Write(nil)
	return cause(err)
}

func (p *patcher) file(path string, before, after side) {
	const emptyBlob = "e69de29" // without git's name for it, patch(1) takes an empty file's removal for a mistake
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
	edited := before.isFile() && after.isFile()
	if usual := []uint32{0o644, 0o755}; edited && before.Mode != after.Mode && (modes == "" || !slices.Contains(usual, after.Mode&^unix.S_IFMT)) {
		fmt.Fprintf(p.out, "# mode of %s: %04o to %04o\n", p.name("", path), before.Mode&^unix.S_IFMT, after.Mode&^unix.S_IFMT)
	}
	same := bytes.Equal(before.text, after.text)
	if unfit := max(before.unfit, after.unfit); unfit != "" {
		if !same || !edited || len(before.text) == 0 {
			fmt.Fprintf(p.out, "# %s files %s and %s differ\n", unfit, oldName, newName)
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
	return gitQuote(side + join(p.prefix, path))
}
