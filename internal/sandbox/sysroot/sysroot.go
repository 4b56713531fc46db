// Package sysroot opens the root filesystem that --image or --rootfs gives a sandbox in place of the host's system.
package sysroot

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	securejoin "github.com/cyphar/filepath-securejoin"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/image"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// Root is such a root filesystem. A nil one stands for the host's system.
type Root struct {
	// Image is nil for a --rootfs.
	Image *image.Image
	// Dir is the --rootfs, or the directory that holds the image's layers, with symbolic links resolved.
	Dir    string
	Config image.Config
	// HasForeignOwner is set for a --rootfs whose owner an ordinary user's namespace cannot map.
	HasForeignOwner bool
}

// Open returns the policy's root filesystem, or nil if it has none. It pulls an image as --pull says.
func Open(p policy.Policy, events event.Sink) (*Root, error) {
	switch {
	case p.Image != "":
		opened, err := openImage(p, events)
		if err != nil {
			return nil, err
		}
		dir, err := filepath.EvalSymlinks(opened.Dir)
		return &Root{Image: opened, Dir: dir, Config: opened.Config}, err
	case p.Rootfs != "":
		root, err := openRootfs(p.Rootfs)
		if err != nil {
			return nil, fmt.Errorf("--rootfs %s: %w", p.Rootfs, err)
		}
		return root, nil
	}
	return nil, nil
}

func openImage(p policy.Policy, events event.Sink) (*image.Image, error) {
	switch p.Pull {
	case policy.PullAlways:
		return image.OpenLatest(p.Image, events)
	case policy.PullNever:
		opened, err := image.OpenStored(p.Image, events)
		if errors.Is(err, image.ErrNotStored) {
			err = fmt.Errorf("%w, and %s is never; get it with lockrun image pull or import", err, p.Cite("pull"))
		}
		return opened, err
	}
	return image.Open(p.Image, events)
}

func openRootfs(path string) (*Root, error) {
	var stat unix.Stat_t
	if err := unix.Stat(path+"/", &stat); err != nil {
		return nil, err
	}
	dir, err := filepath.EvalSymlinks(path)
	if dir == "/" {
		return nil, errors.New("the host's / cannot be a root filesystem, since its sockets would be open; leave the option out")
	}
	return &Root{Dir: dir, HasForeignOwner: os.Geteuid() != 0 && int(stat.Uid) != os.Geteuid()}, textfile.Plain(err)
}

// Close lets the image be removed again.
func (r *Root) Close() {
	if r != nil && r.Image != nil {
		r.Image.Close()
	}
}

// Resolve implements [view.Root].
func (r *Root) Resolve(path string) string {
	if r.Image != nil {
		return r.Image.Resolve(path)
	}
	onHost, err := securejoin.SecureJoin(r.Dir, path)
	if err != nil || unix.Access(onHost, unix.F_OK) != nil {
		return ""
	}
	return filepath.Join("/", onHost[len(r.Dir):])
}

// Workdir implements [view.Root].
func (r *Root) Workdir() string { return r.Config.WorkingDir }

// ReadFile returns a regular file of at most maxSize bytes, or nothing. For a nil root it is the host's.
func (r *Root) ReadFile(path string, maxSize int64) []byte {
	switch {
	case r == nil:
	case r.Image != nil:
		return r.Image.ReadFile(path, maxSize)
	default:
		path, _ = securejoin.SecureJoin(r.Dir, path)
	}
	return hostpath.ReadRegularFile(path, maxSize)
}

// CanBeHome reports whether a directory can be a user's HOME.
func (r *Root) CanBeHome(home string) bool {
	return filepath.IsAbs(home) && (!r.HasForeignOwner || unix.Access(r.Dir+home, unix.R_OK|unix.X_OK) != unix.EACCES)
}

// Command applies the image's Entrypoint and Cmd as docker run does.
func (r *Root) Command(p policy.Policy, given []string) ([]string, error) {
	switch {
	case r == nil:
	case p.Entrypoint != "":
		given = slices.Concat([]string{p.Entrypoint}, given)
	case len(given) == 0:
		given = slices.Concat(r.Config.Entrypoint, r.Config.Cmd)
	default:
		given = slices.Concat(r.Config.Entrypoint, given)
	}
	if len(given) == 0 {
		return nil, fmt.Errorf("no command: the image %s names none, so put one after --", p.Image)
	}
	return given, nil
}
