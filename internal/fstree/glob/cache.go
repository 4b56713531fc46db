package glob

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree"
)

// A large tree's listing is cached between runs, so that a run costs one stat for each directory. Every entry is
// checked against its directory's ctime, which no sandbox can set, so a stale cache is only slower.

const (
	cacheVersion = 1
	// minCachedListings is how many directories must have been listed for the cache to be worth writing.
	minCachedListings = 64
	maxCachedTrees    = 32
)

func (s *Scanner) cachePath(base Base) string {
	return fmt.Sprintf("%s/%x", s.CacheDir, sha256.Sum256(fmt.Appendf(nil, "%d %q %d %q", cacheVersion, base.Dir, base.Depth, s.CacheKey)))
}

// loadCached returns an empty directory if there is no cache, or it is damaged.
func (s *Scanner) loadCached(base Base) directory {
	if s.CacheDir == "" {
		return directory{}
	}
	data, err := os.ReadFile(s.cachePath(base))
	if err != nil || len(data) < crc32.Size || binary.BigEndian.Uint32(data) != crc32.ChecksumIEEE(data[crc32.Size:]) {
		return directory{}
	}
	r := reader{data: data[crc32.Size:], text: string(data[crc32.Size:])}
	if top := r.directory(0); !r.failed {
		return *top
	}
	return directory{}
}

// saveCached ignores every failure, after which the next run lists the tree again.
func (s *Scanner) saveCached(base Base, top *directory) {
	if s.CacheDir == "" || os.MkdirAll(s.CacheDir, 0o700) != nil {
		return
	}
	data := top.appendTo(make([]byte, crc32.Size))
	binary.BigEndian.PutUint32(data, crc32.ChecksumIEEE(data[crc32.Size:]))
	_ = fstree.WriteFile(s.cachePath(base), data, fstree.WriteOptions{Mode: 0o600})
	entries, _ := os.ReadDir(s.CacheDir)
	if len(entries) <= maxCachedTrees {
		return
	}
	written := map[string]time.Time{}
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			written[entry.Name()] = info.ModTime()
		}
	}
	slices.SortFunc(entries, func(a, b os.DirEntry) int { return written[b.Name()].Compare(written[a.Name()]) })
	for _, entry := range entries[maxCachedTrees:] {
		_ = os.Remove(s.CacheDir + "/" + entry.Name())
	}
}

func (d *directory) appendTo(data []byte) []byte {
	data = appendName(data, d.name)
	v := d.version
	for _, number := range []uint64{v.device, v.inode, uint64(v.ctime.Sec), uint64(v.ctime.Nsec), uint64(len(d.wanted)), uint64(len(d.subdirs))} {
		data = binary.AppendUvarint(data, number)
	}
	for _, c := range d.wanted {
		data = binary.AppendUvarint(appendName(data, c.name), uint64(c.entryType))
	}
	for _, subdir := range d.subdirs {
		data = subdir.appendTo(data)
	}
	return data
}

func appendName(data []byte, name string) []byte {
	return append(binary.AppendUvarint(data, uint64(len(name))), name...)
}

// reader undoes [directory.appendTo]. text is a copy of data, from which the names are cut without allocating.
type reader struct {
	data   []byte
	text   string
	failed bool
}

func (r *reader) number() uint64 {
	number, size := binary.Uvarint(r.data)
	if size <= 0 {
		r.failed = true
		return 0
	}
	r.data = r.data[size:]
	return number
}

func (r *reader) name() string {
	length := r.number()
	if length > uint64(len(r.data)) {
		r.failed = true
		return ""
	}
	name := r.text[len(r.text)-len(r.data):][:length]
	r.data = r.data[length:]
	return name
}

func (r *reader) directory(depth int) *directory {
	d := &directory{name: r.name(), version: version{r.number(), r.number(), unix.Timespec{Sec: int64(r.number()), Nsec: int64(r.number())}}}
	wanted, subdirs := r.number(), r.number()
	r.failed = r.failed || depth > unix.PathMax
	for ; wanted > 0 && !r.failed; wanted-- {
		d.wanted = append(d.wanted, child{r.name(), uint8(r.number())})
	}
	for ; subdirs > 0 && !r.failed; subdirs-- {
		d.subdirs = append(d.subdirs, r.directory(depth+1))
	}
	return d
}
