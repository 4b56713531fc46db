package snapshot

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	indexName    = "index"
	restoredName = "restored"
	dataName     = "data"

	magic         = "lockrun snapshot "
	version       = 1
	maxIndexBytes = 2 << 30
)

var errDamaged = errors.New("the snapshot is damaged")

// record is an entry of a tree, or with a mode of 0 the end of a directory.
type record struct {
	mode, uid, gid, device int64
	linkGroup, links       int64
	place
	stamp
	name, target string
	xattrs       []xattr
}

// place is where a regular file's content is stored.
type place struct{ data, offset int64 }

// stamp tells whether a file has changed.
type stamp struct {
	inode, size  int64
	mtime, ctime unix.Timespec
}

type xattr struct{ name, value string }

func stampOf(stat *unix.Stat_t) stamp {
	return stamp{int64(stat.Ino), stat.Size, stat.Mtim, stat.Ctim}
}

func (r *record) kind() int64 { return r.mode & unix.S_IFMT }

// numbers lists those that follow the mode, in their stored order.
func (r *record) numbers() [13]*int64 {
	return [...]*int64{
		&r.uid, &r.gid, &r.device, &r.linkGroup, &r.links, &r.data, &r.offset,
		&r.inode, &r.size, &r.mtime.Sec, &r.mtime.Nsec, &r.ctime.Sec, &r.ctime.Nsec,
	}
}

func appendString(to []byte, text string) []byte {
	return append(binary.AppendVarint(to, int64(len(text))), text...)
}

func (r *record) appendTo(to []byte) []byte {
	if to = binary.AppendVarint(to, r.mode); r.mode == 0 {
		return to
	}
	for _, number := range r.numbers() {
		to = binary.AppendVarint(to, *number)
	}
	to = binary.AppendVarint(appendString(appendString(to, r.name), r.target), int64(len(r.xattrs)))
	for _, x := range r.xattrs {
		to = appendString(appendString(to, x.name), x.value)
	}
	return to
}

// writeIndex stores the records that fill adds. The file gets its name only when it is whole and on disk.
func writeIndex(dir int, name string, fill func(add func(*record) error) error) error {
	temporary := unusedName()
	fd, err := createFile(dir, temporary, 0o400)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), name)
	defer file.Close()
	defer func() { _ = unix.Unlinkat(dir, temporary, 0) }()
	out, checksum, total := bufio.NewWriterSize(file, 64<<10), uint32(0), 0
	write := func(data []byte) error {
		if total += len(data); total > maxIndexBytes {
			return fmt.Errorf("the names and attributes add up to more than the limit of %d GiB", maxIndexBytes>>30)
		}
		checksum = crc32.Update(checksum, crc32.IEEETable, data)
		_, err := out.Write(data)
		return err
	}
	buffer := fmt.Appendf(nil, "%s%d\n", magic, version)
	if err := write(binary.AppendVarint(binary.AppendVarint(buffer, int64(os.Geteuid())), int64(os.Getegid()))); err != nil {
		return err
	}
	if err := fill(func(r *record) error {
		buffer = r.appendTo(buffer[:0])
		return write(buffer)
	}); err != nil {
		return err
	}
	if err := errors.Join(write(binary.LittleEndian.AppendUint32(nil, checksum)), out.Flush(), file.Sync()); err != nil {
		return err
	}
	return unix.Renameat(dir, temporary, dir, name)
}

// readIndex calls visit for each record of a stored index.
func readIndex(dir int, name string, visit func(*record) error) error {
	fd, err := unix.Openat(dir, name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.ENOENT) {
		return errors.New("the snapshot was never finished")
	} else if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), name)
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, maxIndexBytes))
	if err != nil {
		return err
	}
	return parseIndex(content, visit)
}

func parseIndex(content []byte, visit func(*record) error) error {
	line, rest, _ := bytes.Cut(content, []byte("\n"))
	number, isIndex := bytes.CutPrefix(line, []byte(magic))
	stored, _ := strconv.Atoi(string(number))
	end := len(content) - crc32.Size
	switch {
	case isIndex && stored > version:
		return fmt.Errorf("the snapshot has format version %d, and this lockrun reads up to %d", stored, version)
	case !isIndex || stored < 1 || len(rest) < crc32.Size || crc32.ChecksumIEEE(content[:end]) != binary.LittleEndian.Uint32(content[end:]):
		return errDamaged
	}
	d := &decoder{rest: rest[:len(rest)-crc32.Size]}
	// A user is 0 in a user namespace, and may have had one for only one of saving and restoring.
	saverUID, saverGID, uid, gid := d.number(), d.number(), int64(os.Geteuid()), int64(os.Getegid())
	for len(d.rest) > 0 && !d.failed {
		r := d.record()
		if r.uid == saverUID {
			r.uid = uid
		}
		if r.gid == saverGID {
			r.gid = gid
		}
		if d.failed {
			break
		}
		if err := visit(r); err != nil {
			return err
		}
	}
	if d.failed {
		return errDamaged
	}
	return nil
}

type decoder struct {
	rest   []byte
	failed bool
}

func (d *decoder) number() int64 {
	value, size := binary.Varint(d.rest)
	d.failed = d.failed || size <= 0
	d.rest = d.rest[max(size, 0):]
	return value
}

func (d *decoder) text() string {
	size := d.number()
	if size < 0 || size > int64(len(d.rest)) {
		d.failed = true
		return ""
	}
	text := string(d.rest[:size])
	d.rest = d.rest[size:]
	return text
}

func (d *decoder) record() *record {
	r := &record{mode: d.number()}
	if r.mode == 0 {
		return r
	}
	for _, number := range r.numbers() {
		*number = d.number()
	}
	r.name, r.target = d.text(), d.text()
	for count := d.number(); count > 0 && !d.failed; count-- {
		r.xattrs = append(r.xattrs, xattr{d.text(), d.text()})
	}
	d.failed = d.failed || r.name == ".." || strings.Contains(r.name, "/") || r.size < 0 || r.offset < 0
	return r
}
