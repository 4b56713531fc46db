package snapshot

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/sys/safejson"
)

const (
	indexName    = "index"
	restoredName = "restored"
	dataName     = "data"

	magic = "lockrun snapshot "
	// A snapshot of packedVersion has all of its files. One of layeredVersion also has shared layers.
	packedVersion, layeredVersion = 1, 2

	maxIndexBytes = 2 << 30
)

var errDamaged = errors.New("the snapshot is damaged")

// record is an entry of a tree. Only the fields of Entry that [record.appendTo] writes are stored.
type record struct {
	fstree.Entry
	name   string
	xattrs fstree.Xattrs
	// linkGroup is 0 for a file with one name, and otherwise the same in the records of all its names.
	linkGroup int64
	location
}

// location is where a regular file's content is stored.
type location struct{ dataID, offset int64 }

// endsDir reports whether this is the empty record that follows a directory's last entry.
func (r *record) endsDir() bool { return r.Mode == 0 }

func appendNumbers(to []byte, numbers ...int64) []byte {
	for _, number := range numbers {
		to = binary.AppendVarint(to, number)
	}
	return to
}

func appendStrings(to []byte, texts ...string) []byte {
	for _, text := range texts {
		to = append(binary.AppendVarint(to, int64(len(text))), text...)
	}
	return to
}

func (r *record) appendTo(to []byte) []byte {
	if to = appendNumbers(to, int64(r.Mode)); r.endsDir() {
		return to
	}
	var links int64
	if r.linkGroup != 0 {
		links = int64(r.Links)
	}
	to = appendNumbers(to, int64(r.UID), int64(r.GID), int64(r.Rdev), r.linkGroup, links, r.dataID, r.offset,
		int64(r.Inode), r.Size, r.Mtime.Sec, r.Mtime.Nsec, r.Ctime.Sec, r.Ctime.Nsec)
	to = appendNumbers(appendStrings(to, r.name, string(r.Target)), int64(len(r.xattrs)))
	for name, value := range r.xattrs {
		to = appendStrings(to, name, value)
	}
	return to
}

// writeIndex stores the records that fill adds. The file gets its name only when it is whole and on disk.
func writeIndex(dir *fstree.Dir, name string, version int, fill func(add func(*record) error) error) error {
	return fstree.StreamFileAt(dir.FD(), name, fstree.WriteOptions{Mode: 0o400, Durability: fstree.SyncAll}, func(file io.Writer) error {
		out, checksum, total := bufio.NewWriterSize(file, 64<<10), uint32(0), 0
		write := func(data []byte) error {
			if total += len(data); total > maxIndexBytes {
				return fmt.Errorf("the names and attributes add up to more than the limit of %d GiB", maxIndexBytes>>30)
			}
			checksum = crc32.Update(checksum, crc32.IEEETable, data)
			_, err := out.Write(data)
			return err
		}
		buffer := appendNumbers(fmt.Appendf(nil, "%s%d\n", magic, version), int64(os.Geteuid()), int64(os.Getegid()))
		if err := write(buffer); err != nil {
			return err
		}
		if err := fill(func(r *record) error {
			buffer = r.appendTo(buffer[:0])
			return write(buffer)
		}); err != nil {
			return err
		}
		return cmp.Or(write(binary.LittleEndian.AppendUint32(nil, checksum)), out.Flush())
	})
}

// readIndex calls visit for each record of a stored index.
func readIndex(dir *fstree.Dir, name string, visit func(*record) error) error {
	content, err := loadIndex(dir, name)
	if err != nil {
		return err
	}
	return parseIndex(content, visit)
}

func loadIndex(dir *fstree.Dir, name string) ([]byte, error) {
	fd, err := dir.OpenFile(name)
	if errors.Is(err, unix.ENOENT) {
		return nil, errors.New("the snapshot was never finished")
	} else if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), name)
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, maxIndexBytes))
}

func isLayered(index []byte) bool {
	return bytes.HasPrefix(index, fmt.Appendf(nil, "%s%d\n", magic, layeredVersion))
}

func parseIndex(content []byte, visit func(*record) error) error {
	line, rest, _ := bytes.Cut(content, []byte("\n"))
	number, isIndex := bytes.CutPrefix(line, []byte(magic))
	stored, _ := strconv.Atoi(string(number))
	end := len(content) - crc32.Size
	switch {
	case isIndex && stored > layeredVersion:
		return fmt.Errorf("the snapshot has format version %d, and this lockrun reads up to %d", stored, layeredVersion)
	case !isIndex || stored < 1 || len(rest) < crc32.Size || crc32.ChecksumIEEE(content[:end]) != binary.LittleEndian.Uint32(content[end:]):
		return errDamaged
	}
	d := &decoder{rest: rest[:len(rest)-crc32.Size]}
	// The user's id is 0 in a user namespace, which may have been available for only one of saving and restoring.
	saverUID, saverGID, uid, gid := uint32(d.number()), uint32(d.number()), uint32(os.Geteuid()), uint32(os.Getegid())
	for len(d.rest) > 0 && !d.failed {
		r := d.record()
		if r.UID == saverUID {
			r.UID = uid
		}
		if r.GID == saverGID {
			r.GID = gid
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

func (d *decoder) time() fstree.Time { return fstree.Time{Sec: d.number(), Nsec: d.number()} }

func (d *decoder) record() *record {
	r := &record{}
	if r.Mode = uint32(d.number()); r.endsDir() {
		return r
	}
	r.UID, r.GID, r.Rdev = uint32(d.number()), uint32(d.number()), uint64(d.number())
	r.linkGroup, r.Links, r.dataID, r.offset = d.number(), uint32(d.number()), d.number(), d.number()
	r.Inode, r.Size, r.Mtime, r.Ctime = uint64(d.number()), d.number(), d.time(), d.time()
	r.name, r.Target = d.text(), safejson.Name(d.text())
	for count := d.number(); count > 0 && !d.failed; count-- {
		if r.xattrs == nil {
			r.xattrs = fstree.Xattrs{}
		}
		name := d.text()
		r.xattrs[name] = d.text()
	}
	d.failed = d.failed || r.name == ".." || strings.Contains(r.name, "/") || r.Size < 0 || r.offset < 0
	return r
}
