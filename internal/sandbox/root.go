package sandbox

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	securejoin "github.com/cyphar/filepath-securejoin"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/image"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/sandbox/view"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// ownRoot is the root filesystem of a sandbox that does not use the host's system.
type ownRoot struct {
	// image is nil for a --rootfs.
	image *image.Image
	// dir is the --rootfs without links, or what holds the image's layers.
	dir    string
	config image.Config
	// foreign: an ordinary user's namespace does not know the owner of the --rootfs.
	foreign bool
}

// openRoot returns nil for the host's system.
func openRoot(p policy.Policy, say event.Sink) (*ownRoot, error) {
	switch {
	case p.Image != "" && p.Isolation == policy.IsolationLandlock: // before a pull
		return nil, needsNamespaces("--image")
	case p.Image != "":
		opened, err := image.Open(p.Image, say)
		if err != nil {
			return nil, err
		}
		dir, err := filepath.EvalSymlinks(opened.Dir)
		return &ownRoot{image: opened, dir: dir, config: opened.Config}, err
	case p.Rootfs != "":
		root, err := openRootfs(p.Rootfs)
		if err != nil {
			return nil, fmt.Errorf("--rootfs %s: %w", p.Rootfs, err)
		}
		return root, nil
	}
	return nil, nil
}

func openRootfs(path string) (*ownRoot, error) {
	var stat unix.Stat_t
	if err := unix.Stat(path+"/", &stat); err != nil {
		return nil, err
	}
	dir, err := filepath.EvalSymlinks(path)
	if dir == "/" {
		return nil, errors.New("the host's / cannot be a root filesystem, since its sockets would be open; leave the option out")
	}
	return &ownRoot{dir: dir, foreign: os.Geteuid() != 0 && int(stat.Uid) != os.Geteuid()}, textfile.Plain(err)
}

func (r *ownRoot) close() {
	if r != nil && r.image != nil {
		r.image.Close()
	}
}

// Resolve implements [view.Root].
func (r *ownRoot) Resolve(path string) string {
	if r.image != nil {
		return r.image.Resolve(path)
	}
	onHost, err := securejoin.SecureJoin(r.dir, path)
	if err != nil || unix.Access(onHost, unix.F_OK) != nil {
		return ""
	}
	return filepath.Join("/", onHost[len(r.dir):])
}

// Workdir implements [view.Root].
func (r *ownRoot) Workdir() string { return r.config.WorkingDir }

// accounts returns the user database, which for a nil root is the host's.
func (r *ownRoot) accounts() accounts {
	return func(path string) []byte {
		switch {
		case r == nil:
		case r.image != nil:
			return r.image.ReadFile(path, maxPasswd)
		default:
			path, _ = securejoin.SecureJoin(r.dir, path)
		}
		return view.ReadRegular(path, maxPasswd)
	}
}

// canLiveIn reports whether a directory can be a user's HOME.
func (r *ownRoot) canLiveIn(home string) bool {
	return filepath.IsAbs(home) && (!r.foreign || unix.Access(r.dir+home, unix.R_OK|unix.X_OK) != unix.EACCES)
}

// commandFor applies the image's Entrypoint and Cmd as docker run does.
func (r *ownRoot) commandFor(p policy.Policy, given []string) ([]string, error) {
	switch {
	case r == nil:
	case p.Entrypoint != "":
		given = slices.Concat([]string{p.Entrypoint}, given)
	case len(given) == 0:
		given = slices.Concat(r.config.Entrypoint, r.config.Cmd)
	default:
		given = slices.Concat(r.config.Entrypoint, given)
	}
	if len(given) == 0 {
		return nil, fmt.Errorf("no command: the image %s names none, so put one after --", p.Image)
	}
	return given, nil
}
