package seccomp

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree"
)

const (
	maxEntrySize = sha256.Size + maxInstructions*unix.SizeofSockFilter
	// The cache keeps a profile's program for keptBuilds builds of lockrun, and keptEntries programs in all.
	keptBuilds  = 8
	keptEntries = 256
)

// cacheEntry is one compiled program's place in the cache. The file holds a digest of the key and
// the program, then the program, so a damaged or renamed file is never used.
type cacheEntry struct {
	path string
	key  [sha256.Size]byte
}

// newCacheEntry keys on everything that shapes the program, this binary's own identity included.
func newCacheEntry(profile *specs.LinuxSeccomp, options Options) cacheEntry {
	var self unix.Stat_t
	if options.CacheDir == "" || unix.Stat("/proc/self/exe", &self) != nil {
		return cacheEntry{}
	}
	key := make(keyWriter, 0, 8192)
	key.text(runtime.GOARCH + LibraryVersion())
	key.flag(options.Guard)
	key.flag(options.AllowSetID)
	key.profile(profile)
	source := sha256.Sum256(key)
	key = source[:]
	key.numbers(self.Ino, uint64(self.Size), uint64(self.Mtim.Nano()))
	whole := sha256.Sum256(key)
	// The names of one profile's entries start alike, and end in a part that tells the builds apart.
	name := hex.EncodeToString(source[:16]) + "-" + hex.EncodeToString(whole[:8])
	return cacheEntry{path: filepath.Join(options.CacheDir, "seccomp-1", name), key: whole}
}

func (e cacheEntry) digest(program []byte) []byte {
	hash := sha256.New()
	hash.Write(e.key[:])
	hash.Write(program)
	return hash.Sum(nil)
}

// read returns the program, or nil if there is none that can be trusted.
func (e cacheEntry) read() []byte {
	fd, err := unix.Open(e.path, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) != nil || stat.Mode != unix.S_IFREG|0o600 || int(stat.Uid) != os.Geteuid() ||
		stat.Size <= sha256.Size || stat.Size > maxEntrySize {
		return nil
	}
	content := make([]byte, stat.Size)
	if _, err := unix.Read(fd, content); err != nil {
		return nil
	}
	if digest, program := content[:sha256.Size], content[sha256.Size:]; bytes.Equal(digest, e.digest(program)) {
		return program
	}
	return nil
}

// write stores the program if it can. A failure only costs the next run time.
func (e cacheEntry) write(program []byte) {
	if e.path == "" || os.MkdirAll(filepath.Dir(e.path), 0o700) != nil {
		return
	}
	_ = fstree.WriteFile(e.path, append(e.digest(program), program...), fstree.WriteOptions{Mode: 0o600})
	e.evictOldest()
}

// evictOldest removes entries by the time they were written rather than used, so that a cache hit needs no write.
func (e cacheEntry) evictOldest() {
	dir, own := filepath.Split(e.path)
	profile, _, _ := strings.Cut(own, "-")
	entries, _ := os.ReadDir(dir)
	var others []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && entry.Name() != own {
			others = append(others, info)
		}
	}
	slices.SortFunc(others, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	builds, kept := 1, 1
	for _, other := range others {
		sameProfile := strings.HasPrefix(other.Name(), profile)
		if kept == keptEntries || sameProfile && builds == keptBuilds {
			os.Remove(dir + other.Name())
			continue
		}
		if kept++; sameProfile {
			builds++
		}
	}
}

// keyWriter serialises a profile unambiguously, in a fraction of the time that JSON takes on first use.
type keyWriter []byte

func (k *keyWriter) numbers(values ...uint64) {
	for _, value := range values {
		*k = binary.AppendUvarint(*k, value)
	}
}

func (k *keyWriter) count(n int) { k.numbers(uint64(n)) }

func (k *keyWriter) flag(set bool) {
	if set {
		k.count(1)
	} else {
		k.count(0)
	}
}

func (k *keyWriter) text(text string) {
	k.count(len(text))
	*k = append(*k, text...)
}

func (k *keyWriter) action(action specs.LinuxSeccompAction, errno *uint) {
	k.text(string(action))
	k.flag(errno != nil)
	if errno != nil {
		k.numbers(uint64(*errno))
	}
}

func (k *keyWriter) profile(profile *specs.LinuxSeccomp) {
	k.action(profile.DefaultAction, profile.DefaultErrnoRet)
	k.count(len(profile.Architectures))
	for _, arch := range profile.Architectures {
		k.text(string(arch))
	}
	for _, rule := range profile.Syscalls {
		k.action(rule.Action, rule.ErrnoRet)
		k.count(len(rule.Names))
		for _, name := range rule.Names {
			k.text(name)
		}
		k.count(len(rule.Args))
		for _, arg := range rule.Args {
			k.text(string(arg.Op))
			k.numbers(uint64(arg.Index), arg.Value, arg.ValueTwo)
		}
	}
}
