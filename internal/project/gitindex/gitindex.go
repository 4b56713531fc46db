// Package gitindex sets the skip-worktree flag in git's index, in the format of gitformat-index(5).
// It does so itself because git, run on the host, would heed the config of a repository that nobody has vouched for.
package gitindex

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"hash"
	"io/fs"
)

const (
	headerSize = 12
	// statSize is that of the times, ids, mode and size that start an entry.
	statSize = 40
	// extendedFlag is among an entry's flags if a second set follows, which has skipWorktreeFlag.
	extendedFlag, skipWorktreeFlag = 0x4000, 0x4000
	stageMask, lengthMask          = 0x3000, 0xfff
	maxPathLength                  = 1 << 14
)

var errDamaged = errors.New("it is damaged")

// ErrUnknownVersion is for an index that a later git has written.
var ErrUnknownVersion = errors.New("its version is unknown")

// Index is a parsed index file.
type Index struct {
	data       []byte
	usesSHA256 bool
	version    uint32
	// wanted has the entries that were asked for, by path. The others stay in data, since there can be millions.
	wanted     map[string]entry
	extensions []byte
	isSplit    bool
	// offsets has that of each entry, and of their end. isWhole says which entries store all of their path.
	offsets []uint32
	isWhole []bool
}

type entry struct {
	// head is the stat data and the object's id.
	head            []byte
	flags, extended uint16
	// storedName is as the file has it: in version 4, relative to the name before. It has no padding.
	storedName []byte
}

func (e entry) isMerged() bool { return e.flags&stageMask == 0 }

// Parse reads an index, and finds the entries whose paths isWanted chooses.
func Parse(data []byte, usesSHA256 bool, isWanted func(path []byte) bool) (*Index, error) {
	wanted := map[string]entry{}
	index, err := scan(data, usesSHA256, func(e entry, path []byte) {
		if e.isMerged() && isWanted(path) {
			wanted[string(path)] = e
		}
	})
	if err != nil {
		return nil, err
	} else if index.isSplit {
		return nil, errors.New("it is split (core.splitIndex)")
	}
	index.wanted = wanted
	return index, nil
}

// scan visits each entry, whose path is valid only during the call, and returns the rest of the index.
func scan(data []byte, usesSHA256 bool, visit func(e entry, path []byte)) (*Index, error) {
	index := &Index{data: data, usesSHA256: usesSHA256}
	hashSize := index.newHash().Size()
	if len(data) < headerSize+hashSize || string(data[:4]) != "DIRC" {
		return nil, errDamaged
	}
	if index.version = binary.BigEndian.Uint32(data[4:]); index.version < 2 || index.version > 4 {
		return nil, ErrUnknownVersion
	}
	rest, path := data[headerSize:len(data)-hashSize], []byte(nil)
	offset := func() uint32 { return uint32(len(data) - hashSize - len(rest)) }
	for range binary.BigEndian.Uint32(data[8:]) {
		var e entry
		index.offsets = append(index.offsets, offset())
		rest, path = index.cutEntry(&e, rest, path, statSize+hashSize)
		// Git goes by the length in the flags, so the two must agree.
		if rest == nil || len(path) > maxPathLength || int(e.flags&lengthMask) != min(len(path), lengthMask) {
			return nil, errDamaged
		}
		index.isWhole = append(index.isWhole, bytes.HasSuffix(e.storedName[:len(e.storedName)-1], path))
		visit(e, path)
	}
	index.offsets = append(index.offsets, offset())
	return index, index.readExtensions(rest)
}

func (x *Index) newHash() hash.Hash {
	if x.usesSHA256 {
		return sha256.New()
	}
	return sha1.New()
}

// cutEntry reads one entry, and returns what follows and its path. It returns nil if the data is damaged.
func (x *Index) cutEntry(e *entry, data, lastPath []byte, headSize int) (rest, path []byte) {
	if len(data) < headSize+4 {
		return nil, nil
	}
	e.head, e.flags = data[:headSize], binary.BigEndian.Uint16(data[headSize:])
	start := headSize + 2
	if e.flags&extendedFlag != 0 {
		e.extended, start = binary.BigEndian.Uint16(data[start:]), start+2
	}
	textStart, removed := start, len(lastPath)
	if x.version == 4 { // a count of the bytes to take off the last path comes first
		for removed = -1; textStart == start || data[textStart-1]&0x80 != 0; textStart++ {
			if textStart == len(data) || removed > len(lastPath) {
				return nil, nil
			}
			removed = (removed+1)<<7 | int(data[textStart]&0x7f)
		}
	}
	length := bytes.IndexByte(data[textStart:], 0)
	end := textStart + length + 1
	if length < 0 || removed > len(lastPath) || x.padded(end) > len(data) {
		return nil, nil
	}
	e.storedName = data[start:end]
	return data[x.padded(end):], append(lastPath[:len(lastPath)-removed], data[textStart:end-1]...)
}

func (x *Index) padded(size int) int {
	if x.version == 4 {
		return size
	}
	return (size + 7) &^ 7
}

func (x *Index) readExtensions(data []byte) error {
	for len(data) > 0 {
		if len(data) < 8 || int64(binary.BigEndian.Uint32(data[4:])) > int64(len(data)-8) {
			return errDamaged
		}
		size := 8 + int(binary.BigEndian.Uint32(data[4:]))
		switch string(data[:4]) {
		case "link":
			x.isSplit = true
		case "IEOT": // with this table of offsets, git's threads could find entries where a scan sees none
			if !x.startsEntriesAt(data[8:size]) {
				return errDamaged
			}
		case "EOIE": // like IEOT it is optional, and holds an offset that an edit would move
			if size < 12 || int(binary.BigEndian.Uint32(data[8:])) != int(x.offsets[len(x.offsets)-1]) {
				return errDamaged
			}
		default:
			x.extensions = append(x.extensions, data[:size]...)
		}
		data = data[size:]
	}
	return nil
}

// startsEntriesAt reports whether an IEOT table divides the entries as they are. Git reads each block as if no path came before it.
func (x *Index) startsEntriesAt(table []byte) bool {
	next := 0
	for table = table[min(4, len(table)):]; len(table) >= 8; table = table[8:] {
		if next >= len(x.isWhole) || binary.BigEndian.Uint32(table) != x.offsets[next] || !x.isWhole[next] {
			return false
		}
		next += int(binary.BigEndian.Uint32(table[4:]))
	}
	return next == len(x.isWhole)
}

// IsStale reports whether an entry that was asked for has another size or time than its file, as a modified one does.
func (x *Index) IsStale(path string, file fs.FileInfo) bool {
	const mtimeOffset, sizeOffset = 8, 36
	number := func(offset int) uint32 { return binary.BigEndian.Uint32(x.wanted[path].head[offset:]) }
	return number(sizeOffset) != uint32(file.Size()) || number(mtimeOffset) != uint32(file.ModTime().Unix()) ||
		number(mtimeOffset+4) != uint32(file.ModTime().Nanosecond())
}

// Paths returns those of the entries that were asked for, and whether git skips each.
func (x *Index) Paths() map[string]bool {
	paths := map[string]bool{}
	for path, e := range x.wanted {
		paths[path] = e.extended&skipWorktreeFlag != 0
	}
	return paths
}

// Encode returns the file, in which git skips the entries that were asked for or, if skip is false, does not.
func (x *Index) Encode(skip bool) []byte {
	data, version := append(make([]byte, 0, len(x.data)+8*len(x.wanted)), x.data[:headerSize]...), x.version
	if version == 3 {
		version = 2
	}
	_, _ = scan(x.data, x.usesSHA256, func(e entry, path []byte) { // Parse has found it sound
		if _, isWanted := x.wanted[string(path)]; isWanted && e.isMerged() {
			e.extended &^= skipWorktreeFlag
			if skip {
				e.extended |= skipWorktreeFlag
			}
		}
		start := len(data)
		if data = append(data, e.head...); e.extended == 0 {
			data = binary.BigEndian.AppendUint16(data, e.flags&^extendedFlag)
		} else {
			data = binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(data, e.flags|extendedFlag), e.extended)
			version = max(version, 3)
		}
		data = append(data, e.storedName...)
		data = append(data, make([]byte, start+x.padded(len(data)-start)-len(data))...)
	})
	binary.BigEndian.PutUint32(data[4:], version)
	data = append(data, x.extensions...)
	checksum := x.newHash()
	checksum.Write(data)
	return checksum.Sum(data)
}
