package onhost

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/sandbox/store"
	"github.com/lockrun/lockrun/internal/sandbox/view"
)

// makePlaces makes the directories that stand in for mounts, and returns the command's process.
func (h *sandbox) makePlaces() (_ *specs.Process, err error) {
	if err := h.CopyCowShares(); err != nil {
		return nil, err
	}
	home, temp, sharedMemory := h.Store.Dir+"/"+store.PrivateLayer("home"), h.Store.Dir+"/"+store.PrivateLayer("tmp"), h.Store.Dir+"/"+store.SharedMemoryDir
	if kept := h.View.Covering(h.View.Home); kept.IsKept() {
		home = kept.Source
	}
	if err := errors.Join(os.MkdirAll(home, 0o700), os.MkdirAll(temp, 0o700), os.MkdirAll(sharedMemory, 0o700)); err != nil {
		return nil, err
	}
	if h.sharedMemory, err = os.Open(sharedMemory); err != nil {
		return nil, err
	}
	for _, m := range h.View.Mounts {
		place := view.Mount{Kind: view.Write, Dest: m.Dest}
		switch {
		case m.Kind == view.Cow:
			place.Source = h.Store.Dir + "/" + h.Store.CowLayer(m).Path
		case m.Kind == view.Private && m.Name != "" && m.Name != "home" && m.Name != "tmp":
			place.Source = h.Store.Dir + "/" + store.PrivateLayer(m.Name)
			err = errors.Join(err, os.MkdirAll(place.Source, 0o700))
		default:
			continue
		}
		h.places = append(h.places, place)
	}
	h.places = append(h.places, view.Mount{Kind: view.Write, Source: home, Dest: h.View.Home}, view.Mount{Kind: view.Write, Source: temp, Dest: "/tmp"})
	h.planLinks()
	if err := cmp.Or(err, h.placeLinks(), inside(home, h.writeConfigFiles)); err != nil {
		return nil, err
	}
	// A share of all HOME or /tmp takes the private one's place, as its mount would.
	if h.View.Covering(h.View.Home).Kind != view.Private {
		home = h.Locate(h.View.Home)
	}
	if h.View.Covering("/tmp").Kind != view.Private {
		temp = h.Locate("/tmp")
	}
	// Zsh and tmux ignore TMPDIR, and git gives up on a system config that exists but cannot be read.
	own := []string{"HOME=" + home, "TMPDIR=" + temp, "TMPPREFIX=" + temp + "/zsh", "TMUX_TMPDIR=" + temp, "GIT_CONFIG_NOSYSTEM=1"}
	_, settings := h.settings()
	env := h.Environment(append(own, h.nodeHeapOption()...), settings)
	process := h.Process(h.View.Driver.ExtendSearchPaths(env, h.settingsDir()))
	// A working directory that is too broad to share is the host's own, and no private one.
	if mount := h.View.Covering(process.Cwd); mount != nil && (mount.Kind == view.Cow || h.Policy.Workdir != "" || h.IsBox) {
		process.Cwd = h.Locate(process.Cwd)
	}
	if rest, stored := strings.CutPrefix(process.Cwd, h.Store.Dir+"/"); stored {
		err = inside(h.Store.Dir, func(storeDir *os.Root) error { return storeDir.MkdirAll(rest, 0o700) })
	}
	return process, err
}

// nodeHeapOption tells Node, which would otherwise size its heap by the host's memory, of a limit that it
// cannot find in /sys/fs/cgroup. Java's variables are not used, since the JVM announces them on stderr.
func (h *sandbox) nodeHeapOption() []string {
	const largestDefaultHeap = 4 << 30
	if !h.Limits.MemoryLacksCgroup() || h.Policy.Memory > largestDefaultHeap {
		return nil
	}
	return []string{"NODE_OPTIONS=--max-old-space-size=" + strconv.FormatInt(h.Policy.Memory*3/4>>20, 10)}
}

// inside does work that cannot leave a directory, whatever links a command has put there.
func inside(dir string, work func(*os.Root) error) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	return work(root)
}

// Locate returns where the host has what a sandbox with mounts would see at a path.
func (h *sandbox) Locate(path string) string {
	mount := h.View.Covering(filepath.Clean(path))
	if mount == nil || mount.Kind != view.Private && mount.Kind != view.Cow || hostpath.Within(path, h.Store.Dir) {
		return path
	}
	for _, place := range h.places {
		if place.Dest == mount.Dest && strings.HasPrefix(path, place.Dest) {
			return place.Source + path[len(place.Dest):]
		}
	}
	return path
}
