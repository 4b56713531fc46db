package sandbox

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/lockrun/lockrun/internal/sandbox/view"
)

// SharedMemoryDir is the part of a store that stands in for /dev/shm, where there are no mounts.
const SharedMemoryDir = "shm"

// furnish makes the directories that stand in for mounts, and returns the command's process.
func (h *onHost) furnish() (_ *specs.Process, err error) {
	if err := h.copyShares(); err != nil {
		return nil, err
	}
	home, temp, sharedMemory := h.store.dir+"/"+privateLayer("home"), h.store.dir+"/"+privateLayer("tmp"), h.store.dir+"/"+SharedMemoryDir
	if err := errors.Join(os.MkdirAll(home, 0o700), os.MkdirAll(temp, 0o700), os.MkdirAll(sharedMemory, 0o700)); err != nil {
		return nil, err
	}
	if h.sharedMemory, err = os.Open(sharedMemory); err != nil {
		return nil, err
	}
	for _, m := range h.view.Mounts {
		place := view.Mount{Kind: view.Write, Dest: m.Dest}
		switch {
		case m.Kind == view.Cow:
			place.Source = h.store.dir + "/" + h.cowLayer(m).Path
		case m.Kind == view.Private && m.Name != "" && m.Name != "home" && m.Name != "tmp":
			place.Source = h.store.dir + "/" + privateLayer(m.Name)
			err = errors.Join(err, os.MkdirAll(place.Source, 0o700))
		default:
			continue
		}
		h.places = append(h.places, place)
	}
	h.places = append(h.places, view.Mount{Kind: view.Write, Source: home, Dest: h.view.Home}, view.Mount{Kind: view.Write, Source: temp, Dest: "/tmp"})
	h.links = h.planLinks()
	if err := cmp.Or(err, h.links.placeAll(h.say), inside(home, h.writeConfigFiles)); err != nil {
		return nil, err
	}
	// A share of all HOME or /tmp takes the private one's place, as its mount would.
	if h.view.Covering(h.view.Home).Kind != view.Private {
		home = h.locate(h.view.Home)
	}
	if h.view.Covering("/tmp").Kind != view.Private {
		temp = h.locate("/tmp")
	}
	// Zsh and tmux ignore TMPDIR, and git gives up on a system config that exists but cannot be read.
	own := []string{"HOME=" + home, "TMPDIR=" + temp, "TMPPREFIX=" + temp + "/zsh", "TMUX_TMPDIR=" + temp, "GIT_CONFIG_NOSYSTEM=1"}
	process := h.process(append(own, h.limits.nodeHeapOption()...)...)
	// A working directory that is too broad to share is the host's own, and no private one.
	if cover := h.view.Covering(process.Cwd); cover != nil && (cover.Kind == view.Cow || h.policy.Workdir != "" || h.store.lasting) {
		process.Cwd = h.locate(process.Cwd)
	}
	if rest, stored := strings.CutPrefix(process.Cwd, h.store.dir+"/"); stored {
		err = inside(h.store.dir, func(store *os.Root) error { return store.MkdirAll(rest, 0o700) })
	}
	return process, err
}

func inside(dir string, work func(*os.Root) error) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	return work(root)
}

// locate returns where the host has what a sandbox with mounts would see at a path.
func (h *onHost) locate(path string) string {
	cover := h.view.Covering(filepath.Clean(path))
	if cover == nil || cover.Kind != view.Private && cover.Kind != view.Cow || view.Within(path, h.store.dir) {
		return path
	}
	for _, place := range h.places {
		if place.Dest == cover.Dest && strings.HasPrefix(path, place.Dest) {
			return place.Source + path[len(place.Dest):]
		}
	}
	return path
}
