package changes

import (
	"archive/tar"
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree/acl"
	"github.com/lockrun/lockrun/internal/sparse"
)

const (
	whiteoutPrefix = ".wh."
	opaqueName     = ".wh..wh..opq"
	capabilities   = "security.capability"
	// maxHoles bounds the zeros that sparse files add to a layer, in which they are written out.
	maxHoles = 4 << 30
)

// WriteLayer writes the changes as an OCI layer, an uncompressed tar. With whole, it writes all of
// the tree as the sandbox saw it. Owners and times count as changes here.
func WriteLayer(out io.Writer, tree Tree, whole bool) error {
	return throughPipe(out, func(pipe *os.File) error {
		_, err := writeLayer(tree, whole, pipe)
		return err
	})
}

var writeLayer = ownersReader("changes-layer", func(s *source, whole bool, files []*os.File) (struct{}, error) {
	buffer := bufio.NewWriterSize(files[0], chunkSize)
	w := layerWriter{source: s, whole: whole, archive: tar.NewWriter(buffer), firstNames: map[identity]string{}}
	layers := stack{s.upper}
	if whole && s.copied == nil {
		layers = append(layers, s.lowers...)
	}
	if err := w.directory("", layers); err != nil {
		return struct{}{}, err
	}
	return struct{}{}, errors.Join(w.archive.Close(), buffer.Flush())
})

type layerWriter struct {
	*source
	whole      bool
	archive    *tar.Writer
	firstNames map[identity]string
	// pending are directories that are written only if something beneath them is.
	pending []*tar.Header
	holes   int64
	spent   budget
}

func (w *layerWriter) directory(path string, layers stack) error {
	names, err := layers.names()
	if err != nil {
		return at(path, err)
	}
	if !w.whole {
		names = union(names, w.copied.names(path))
	}
	for _, name := range names {
		if err := w.entry(path, name, layers); err != nil {
			return err
		}
	}
	return nil
}

func (w *layerWriter) entry(parent, name string, layers stack) error {
	path := join(parent, name)
	if w.ignored[path] {
		return nil
	}
	n, layer, err := layers.look(name)
	if err == nil {
		err = w.spent.spend(path)
	}
	switch {
	case err != nil:
		return at(path, err)
	case !n.exists() || n.format() == unix.S_IFSOCK:
		if w.whole || len(w.lowers) == 0 {
			return nil
		}
		return at(path, w.writeMark(join(parent, whiteoutPrefix+name)))
	case strings.HasPrefix(name, whiteoutPrefix):
		return at(path, fmt.Errorf("a layer cannot hold a name that begins with %q", whiteoutPrefix))
	case !w.whole && w.copied.vouchesFor(n, w.copied.look(parent, name)):
		return nil
	}
	header, err := w.header(path, n, layers[layer].entryPath(name))
	switch {
	case err != nil:
	case n.isDir():
		return w.descend(path, name, header, layers)
	case header.Typeflag == tar.TypeReg:
		err = w.writeFile(header, layers[layer], name)
	default:
		err = w.writeHeader(header)
	}
	return at(path, err)
}

func (w *layerWriter) descend(path, name string, header *tar.Header, layers stack) error {
	child, err := layers.enter(name)
	if err != nil {
		return at(path, err)
	}
	defer child.close()
	opaque := false
	if !w.whole && w.copied == nil && len(w.lowers) > 0 {
		opaque, err = isOpaque(child[0])
	}
	w.pending = append(w.pending, header)
	switch {
	case err != nil:
	case opaque:
		err = w.writeMark(join(path, opaqueName))
	case !w.ignored.leadsTo(path):
		err = w.writeHeader(nil)
	}
	if err != nil {
		return at(path, err)
	}
	err = w.directory(path, child)
	w.pending = w.pending[:max(len(w.pending)-1, 0)]
	return err
}

func (w *layerWriter) header(path string, n node, onDisk string) (*tar.Header, error) {
	header := &tar.Header{
		Name: path, Mode: int64(n.Mode &^ unix.S_IFMT), Uid: int(n.uid), Gid: int(n.gid),
		// Rounding up, as archive/tar would, makes Python's cached bytecode stale.
		ModTime: time.Unix(0, n.Mtime).Truncate(time.Second),
	}
	if os.Geteuid() != 0 && header.Uid == os.Geteuid() { // as a user namespace would show it
		header.Uid, header.Gid = 0, 0
	}
	switch first := w.firstNames[n.identity()]; {
	case n.isDir():
		header.Typeflag, header.Name = tar.TypeDir, path+"/"
	case n.isSymlink():
		header.Typeflag, header.Linkname = tar.TypeSymlink, string(n.Target)
	case n.isFile() && first != "":
		header.Typeflag, header.Linkname = tar.TypeLink, first
	case n.isFile():
		header.Typeflag, header.Size = tar.TypeReg, n.Size
		if n.Links > 1 {
			w.firstNames[n.identity()] = path
		}
	case n.format() == unix.S_IFIFO:
		header.Typeflag = tar.TypeFifo
	default:
		header.Typeflag, header.Devmajor, header.Devminor = tar.TypeChar, int64(n.major), int64(n.minor)
		if n.format() == unix.S_IFBLK {
			header.Typeflag = tar.TypeBlock
		}
	}
	attributes, err := readAttributes(onDisk, func(name string) bool {
		return name == capabilities || name == acl.Access || name == acl.Default ||
			strings.HasPrefix(name, "user.") && !strings.HasPrefix(name, overlayPrefix) && !strings.Contains(name, "=")
	})
	header.PAXRecords = map[string]string{}
	for name, value := range attributes {
		switch list := acl.List(value); {
		case name == capabilities:
			value = withoutRootID(value)
		case name == acl.Access && !list.HasAllIDs():
			header.Mode = int64(list.Narrow(uint32(header.Mode)))
			continue
		case name == acl.Default && !list.HasAllIDs():
			value = string(list.Plain())
		}
		header.PAXRecords["SCHILY.xattr."+name] = value
	}
	return header, w.excuse(err)
}

// withoutRootID makes capabilities that are tied to one user namespace's root hold in any.
func withoutRootID(value string) string {
	const revisionMask, revision2, revision3, size2, size3 = 0xff000000, 0x02000000, 0x03000000, 20, 24
	if len(value) != size3 {
		return value
	}
	magic := binary.LittleEndian.Uint32([]byte(value))
	if magic&revisionMask != revision3 {
		return value
	}
	return string(binary.LittleEndian.AppendUint32(nil, magic&^revisionMask|revision2)) + value[4:size2]
}

// writeHeader writes the pending directories first. With nil it writes only those.
func (w *layerWriter) writeHeader(header *tar.Header) error {
	headers := append(w.pending, header)
	w.pending = nil
	for _, header := range headers {
		if header == nil {
			break
		}
		if err := w.archive.WriteHeader(header); err != nil {
			return cause(err)
		}
	}
	return nil
}

func (w *layerWriter) writeMark(path string) error {
	return w.writeHeader(&tar.Header{Typeflag: tar.TypeReg, Name: path})
}

func (w *layerWriter) writeFile(header *tar.Header, parent *dir, name string) error {
	file, err := parent.open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	holes := header.Size
	for _, length := range sparse.Extents(int(file.Fd()), header.Size) {
		holes -= length
	}
	if w.holes += min(holes, maxHoles+1); w.holes > maxHoles {
		return fmt.Errorf("the holes in sparse files pass a layer's limit of %d GiB", maxHoles>>30)
	}
	if err := w.writeHeader(header); err != nil {
		return err
	}
	_, err = io.CopyN(w.archive, io.NewSectionReader(file, 0, header.Size), header.Size)
	return cause(err)
}
