package seccomp

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

func sampleProfile() *specs.LinuxSeccomp {
	return &specs.LinuxSeccomp{DefaultAction: specs.ActAllow, Syscalls: []specs.LinuxSyscall{
		{Names: []string{"read", "v"}, Action: specs.ActErrno, Args: []specs.LinuxSeccompArg{{Op: specs.OpEqualTo}}},
	}}
}

func TestEveryInputChangesTheCacheKey(t *testing.T) {
	options := Options{CacheDir: "/cache"}
	seen := map[string]string{
		newCacheEntry(sampleProfile(), options).path:                                  "nothing",
		newCacheEntry(sampleProfile(), Options{CacheDir: "/cache", Guard: true}).path: "the guard",
	}
	if len(seen) != 2 {
		t.Error("the guard is not in the key")
	}
	for name, change := range map[string]func(*specs.LinuxSeccomp){
		"default action": func(p *specs.LinuxSeccomp) { p.DefaultAction = specs.ActLog },
		"default errno":  func(p *specs.LinuxSeccomp) { p.DefaultErrnoRet = new(uint(0)) },
		"architecture":   func(p *specs.LinuxSeccomp) { p.Architectures = []specs.Arch{specs.ArchX86} },
		"joined names":   func(p *specs.LinuxSeccomp) { p.Syscalls[0].Names = []string{"readv"} },
		"action":         func(p *specs.LinuxSeccomp) { p.Syscalls[0].Action = specs.ActKill },
		"errno":          func(p *specs.LinuxSeccomp) { p.Syscalls[0].ErrnoRet = new(uint(2)) },
		"index":          func(p *specs.LinuxSeccomp) { p.Syscalls[0].Args[0].Index = 1 },
		"value":          func(p *specs.LinuxSeccomp) { p.Syscalls[0].Args[0].Value = 1 },
		"second value":   func(p *specs.LinuxSeccomp) { p.Syscalls[0].Args[0].ValueTwo = 1 },
		"operator":       func(p *specs.LinuxSeccomp) { p.Syscalls[0].Args[0].Op = specs.OpNotEqual },
	} {
		profile := sampleProfile()
		change(profile)
		path := newCacheEntry(profile, options).path
		if other, taken := seen[path]; taken {
			t.Errorf("changing the %s gives the same key as changing %s", name, other)
		}
		seen[path] = name
	}
}

func TestCacheIsUsedOnlyWhenItCanBeTrusted(t *testing.T) {
	spoilers := map[string]func(path string) error{
		"intact":    func(string) error { return nil },
		"truncated": func(path string) error { return os.Truncate(path, 33) },
		"writable":  func(path string) error { return os.Chmod(path, 0o666) },
		"a link": func(path string) error {
			_ = os.Rename(path, path+".real")
			return os.Symlink(path+".real", path)
		},
		"a FIFO": func(path string) error { return errors.Join(os.Remove(path), unix.Mkfifo(path, 0o600)) },
		"another build's": func(path string) error {
			program := []byte("8 bytes.")
			return os.WriteFile(path, append(cacheEntry{}.digest(program), program...), 0o600)
		},
	}
	if os.Geteuid() == 0 {
		spoilers["another user's"] = func(path string) error { return os.Chown(path, 65534, -1) }
	}
	for name, spoil := range spoilers {
		options, planted := Options{CacheDir: t.TempDir()}, []byte("8 bytes.")
		entry := newCacheEntry(sampleProfile(), options)
		entry.write(planted)
		if err := spoil(entry.path); err != nil {
			t.Fatal(err)
		}
		filter, err := Load(sampleProfile(), options)
		if err != nil {
			t.Fatal(err)
		}
		if used := bytes.Equal(filter.program, planted); used != (name == "intact") {
			t.Errorf("%s: used: %t", name, used)
		}
		if !bytes.Equal(entry.read(), filter.program) {
			t.Errorf("%s: the entry was not mended", name)
		}
	}
}

func TestCacheIsBounded(t *testing.T) {
	dir := t.TempDir()
	store := func(profile, build int) cacheEntry {
		entry := cacheEntry{path: fmt.Sprintf("%s/%04d-%d", dir, profile, build)}
		entry.write([]byte("8 bytes."))
		written := time.Unix(int64(100*profile+build), 0)
		if err := os.Chtimes(entry.path, written, written); err != nil {
			t.Fatal(err)
		}
		return entry
	}
	var builds []cacheEntry
	other := store(0, 0)
	for build := range keptBuilds + 3 {
		builds = append(builds, store(1, build))
	}
	for i, entry := range builds {
		if kept := entry.read() != nil; kept != (i >= 3) {
			t.Errorf("build %d: kept: %t", i, kept)
		}
	}
	if other.read() == nil {
		t.Error("new builds evicted another profile")
	}
	for profile := range keptEntries {
		store(2+profile, 0)
	}
	if entries, _ := os.ReadDir(dir); len(entries) != keptEntries || other.read() != nil {
		t.Errorf("%d entries are left, and the oldest is kept: %t", len(entries), other.read() != nil)
	}
}
