package fstree

import (
	"archive/tar"
	"bufio"
	"cmp"
	"encoding/binary"
	"errors"
	"io"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree/acl"
)

// In the tar of an OCI layer, empty files with these names stand for whiteouts and opaque directories.
const (
	TarWhiteoutPrefix = ".wh."
	TarOpaqueMarker   = ".wh..wh..opq"
)

const (
	tarXattrPrefix = "SCHILY.xattr."
	// maxHoles bounds the zeros that sparse files add to a tar, since holes cost a sandbox nothing.
	maxHoles = 4 << 30
)

// ErrTooManyHoles means that the sparse files in a tree are too large to write out.
var ErrTooManyHoles = errors.New("the holes in sparse files pass a tar's limit of 4 GiB")

// TarHeader describes an entry under a path. Its Typeflag is 0 for a socket, which a tar cannot hold.
func TarHeader(path string, e Entry) *tar.Header {
	header := &tar.Header{Name: path, Mode: int64(e.Perm()), Uid: int(e.UID), Gid: int(e.GID), ModTime: time.Unix(e.Mtime.Sec, e.Mtime.Nsec)}
	switch e.Type() {
	case unix.S_IFREG:
		header.Typeflag, header.Size = tar.TypeReg, e.Size
	case unix.S_IFDIR:
		header.Typeflag = tar.TypeDir
	case unix.S_IFLNK:
		header.Typeflag, header.Linkname = tar.TypeSymlink, string(e.Target)
	case unix.S_IFIFO:
		header.Typeflag = tar.TypeFifo
	case unix.S_IFCHR:
		header.Typeflag = tar.TypeChar
	case unix.S_IFBLK:
		header.Typeflag = tar.TypeBlock
	}
	header.Devmajor, header.Devminor = int64(unix.Major(e.Rdev)), int64(unix.Minor(e.Rdev))
	return header
}

// HardLinks has the first path of each file with several names.
type HardLinks map[FileID]string

// Link turns a header into a hard link if an earlier one was for the same file, and reports whether it did.
func (h HardLinks) Link(header *tar.Header, e Entry) bool {
	first, seen := h[e.ID()]
	if seen {
		header.Typeflag, header.Linkname, header.Size = tar.TypeLink, first, 0
	} else if e.Links > 1 && !e.IsDir() {
		h[e.ID()] = header.Name
	}
	return seen
}

// AddToTar puts the attributes in a header, in a form that is valid in any user namespace. An ACL with
// unknown ids cannot be kept, so it is narrowed to give nobody more than it did.
func (x Xattrs) AddToTar(header *tar.Header) {
	for name, value := range x {
		switch list := acl.List(value); {
		case name == CapabilityXattr:
			value = withoutRootID(value)
		case name == acl.Access && !list.HasAllIDs():
			header.Mode = int64(list.Narrow(uint32(header.Mode)))
			continue
		case name == acl.Default && !list.HasAllIDs():
			value = string(list.Plain())
		}
		if header.PAXRecords == nil {
			header.PAXRecords = map[string]string{}
		}
		header.PAXRecords[tarXattrPrefix+name] = value
	}
}

// withoutRootID converts capabilities that are tied to one user namespace's root (revision 3) to plain ones (revision 2).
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

// XattrsInTar returns the portable attributes in a header. They include the ACLs that tar --acls writes as text.
func XattrsInTar(header *tar.Header) Xattrs {
	if len(header.PAXRecords) == 0 {
		return nil
	}
	found := Xattrs{}
	for key, value := range header.PAXRecords {
		if name, ok := strings.CutPrefix(key, tarXattrPrefix); ok && PortableXattrs(name) && !ACLXattrs(name) {
			found[name] = value
		}
	}
	for _, name := range []string{acl.Access, acl.Default} {
		if list := acl.InTar(header.PAXRecords, name); list != nil {
			found[name] = string(list)
		}
	}
	return found
}

// TarWriter writes files on disk as a tar.
type TarWriter struct {
	buffered *bufio.Writer
	archive  *tar.Writer
	copier   Copier
	holes    int64
}

// NewTarWriter returns a writer that buffers its output.
func NewTarWriter(out io.Writer) *TarWriter {
	buffered := bufio.NewWriterSize(out, bufferSize)
	return &TarWriter{buffered: buffered, archive: tar.NewWriter(buffered)}
}

// WriteHeader writes an entry that has no content. A directory's name gets its slash here.
func (w *TarWriter) WriteHeader(header *tar.Header) error {
	if header.Typeflag == tar.TypeDir {
		withSlash := *header
		withSlash.Name += "/"
		header = &withSlash
	}
	return w.archive.WriteHeader(header)
}

// WriteFile writes a regular file, with header.Size bytes from fd. Holes are written out as zeros.
func (w *TarWriter) WriteFile(header *tar.Header, fd int) error {
	holes := header.Size
	for _, length := range Extents(fd, header.Size) {
		holes -= length
	}
	if w.holes += min(holes, maxHoles+1); w.holes > maxHoles {
		return ErrTooManyHoles
	}
	err := w.WriteHeader(header)
	for offset := int64(0); err == nil && offset < header.Size; offset += bufferSize {
		buffer := w.copier.buffer(0, header.Size-offset)
		if _, err = ReadAt(fd, buffer, offset); err == nil {
			_, err = w.archive.Write(buffer)
		}
	}
	return err
}

// Close ends the tar and flushes it.
func (w *TarWriter) Close() error { return cmp.Or(w.archive.Close(), w.buffered.Flush()) }
