package view

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/policy"
)

const maxShares = 4096

func (b *builder) addShares() error {
	if count := len(b.policy.Read) + len(b.policy.Write) + len(b.policy.Cow) + len(b.policy.Hide) + len(b.policy.Protect) + len(b.policy.Tmpfs); count > maxShares {
		return fmt.Errorf("the policy names %d paths; the limit is %d", count, maxShares)
	}
	for _, share := range b.policy.Write {
		if err := b.addShare(Write, share); errors.Is(err, fs.ErrNotExist) && share.Dest == "" {
			return fmt.Errorf("--write %s: %w (-w shares a path of the host's; -C sets the working directory)", share, err)
		} else if err != nil {
			return fmt.Errorf("--write %s: %w", share, err)
		}
	}
	for i, share := range b.policy.Cow {
		if err := b.addShare(Cow, share); err != nil {
			return fmt.Errorf("--cow %s: %w", share, err)
		}
		b.Mounts[len(b.Mounts)-1].Name = strconv.Itoa(i)
	}
	for _, share := range b.policy.Read {
		if err := b.addShare(Read, share); err != nil {
			return fmt.Errorf("--read %s: %w", share, err)
		}
	}
	return nil
}

func (b *builder) addShare(kind Kind, share policy.Share) error {
	m, err := b.add(kind, share.Source, share.Dest)
	switch {
	case err != nil:
		return err
	case m.Source == "/":
		return errors.New("all of / cannot be shared, since a read-only mount leaves its sockets open; name the directories")
	case m.Dest == "/":
		return errors.New("nothing can be shared at /; use --rootfs")
	case hostpath.Within(m.Source, "/proc") || hostpath.Within(m.Dest, "/proc"):
		return errors.New("the sandbox has a /proc of its own")
	case kind == Cow && !m.IsDir():
		return errors.New("it is not a directory")
	}
	for _, other := range b.Mounts {
		if other.Dest == m.Dest && other.Source != m.Source {
			return fmt.Errorf("%s is shared at %s already", other.Source, m.Dest)
		}
	}
	return Pin(b.caller.Pinned, share.Source, m.Source)
}

// Pin notes where a path leads, or refuses one that leads elsewhere than was noted. Between two starts,
// a box could otherwise put a link to any of the host's paths in the place of one that it shares or hides.
func Pin(pinned map[string]string, path, real string) error {
	if first, known := pinned[path]; known && first != real {
		return fmt.Errorf("it now leads to %s, and led to %s when the box was made", real, first)
	} else if pinned != nil {
		pinned[path] = real
	}
	return nil
}

// tooBroad reports whether a directory holds too much to be shared without being asked for.
func (b *builder) tooBroad(dir string) bool { return hostpath.IsTooBroad(dir, b.hostHome) }

func (b *builder) addCwd() {
	cwd := b.caller.Cwd
	b.Workdir = cwd
	asked := false
	for _, m := range b.Mounts {
		if m.Kind >= Write && hostpath.Within(cwd, m.Source) {
			if b.Workdir = hostpath.Rebase(cwd, m.Source, m.Dest); m.Dest == m.Source {
				return
			}
			asked = true
		}
	}
	switch {
	case asked:
	case b.caller.Box:
		b.Workdir = Workspace
	case b.caller.Root != nil && (cwd == "" || b.tooBroad(cwd) || b.caller.Root.Resolve(cwd) != ""): // it would hide the root's own
		b.Workdir = "/"
	case cwd == "":
		b.Workdir = b.Home
	case hostpath.WithinAny(cwd, systemDirs...) && strings.Count(cwd, "/") <= 2:
	case b.tooBroad(cwd):
		if b.policy.Workdir == "" && !slices.ContainsFunc(b.Mounts, func(m Mount) bool { return m.Kind >= Write && hostpath.Within(m.Source, cwd) }) {
			b.UnsharedCwd, b.CwdHoldsHome = cwd, hostpath.Within(b.hostHome, cwd)
		}
	default:
		if _, err := b.add(Cwd, cwd, ""); err != nil {
			b.Workdir, b.UnsharedCwd = b.Home, cwd
		}
	}
}

// chooseWorkdir applies --workdir. Only in private space or a box may it be a directory that does not exist yet.
func (b *builder) chooseWorkdir() error {
	asked := b.policy.Workdir
	if asked == "" {
		if b.caller.Repo != nil && b.Covering(b.Workdir) != nil && b.Covering(b.Workdir).showsHost() {
			return nil // the command works in the repository, even in a box or on an image
		} else if b.caller.Box {
			b.Workdir = Workspace
		} else if root := b.caller.Root; root != nil && root.Workdir() != "" {
			b.Workdir = filepath.Join("/", root.Workdir())
		}
		return nil
	}
	if filepath.IsAbs(asked) {
		b.Workdir = filepath.Clean(asked)
	} else {
		b.Workdir = filepath.Join(b.Workdir, asked)
	}
	dir := b.Workdir
	for _, link := range b.Links {
		if hostpath.Within(dir, link.Path) {
			target := link.Target
			if !filepath.IsAbs(target) {
				target = filepath.Join(filepath.Dir(link.Path), target)
			}
			dir = hostpath.Rebase(dir, link.Path, target)
		}
	}
	cover := b.Covering(dir)
	firstInside := slices.IndexFunc(b.Mounts, func(m Mount) bool { return hostpath.Within(m.Dest, dir) })
	switch {
	case hostpath.WithinAny(dir, "/proc", "/dev"):
		return nil
	case cover == nil && b.caller.Box && b.caller.Root == nil && (!b.Exists(dir) || b.caller.Pinned[ownWorkdir] == dir):
		if firstInside < 0 {
			firstInside = len(b.Mounts)
		}
		b.Mounts = slices.Insert(b.Mounts, firstInside, Mount{Kind: Private, Name: ownWorkdir, Dest: dir, Mode: openToAll})
		return Pin(b.caller.Pinned, ownWorkdir, dir) // so that the box still starts once the host has that path
	case dir == b.caller.Cwd || firstInside >= 0:
		return nil
	case cover != nil && cover.showsHost():
		if _, err := b.ReadLink(hostpath.Rebase(dir, cover.Dest, cover.Source)); err != nil {
			return fmt.Errorf("--workdir %s: %w", asked, err)
		}
		return nil
	case b.caller.Root != nil:
		return nil
	case b.Exists(dir) && (cover == nil || !b.caller.Box):
		return fmt.Errorf("--workdir %s is outside the shared paths; share it with -r or -w", asked)
	case cover == nil:
		return fmt.Errorf("--workdir %s: %w", asked, unix.ENOENT)
	}
	return nil
}
