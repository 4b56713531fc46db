package rootfs

import (
	"strings"
	"sync"

	"github.com/moby/sys/mountinfo"
)

// MountTable is lockrun's own mount table. It is parsed on first use and then kept, so one value should serve one
// start of a sandbox. The zero value is ready for use, by any goroutine.
type MountTable struct {
	once   sync.Once
	mounts []*mountinfo.Info
	err    error
}

// Mounts returns every mount, in the kernel's order.
func (t *MountTable) Mounts() ([]*mountinfo.Info, error) {
	t.once.Do(func() { t.mounts, t.err = mountinfo.GetMounts(nil) })
	return t.mounts, t.err
}

// MountInside returns the first mount point beneath dir, or "" if there is none. A mount on dir itself does not count.
func (t *MountTable) MountInside(dir string) (string, error) {
	mounts, err := t.Mounts()
	prefix := strings.TrimSuffix(dir, "/") + "/"
	for _, mount := range mounts {
		if mount.Mountpoint != dir && strings.HasPrefix(mount.Mountpoint, prefix) {
			return mount.Mountpoint, nil
		}
	}
	return "", err
}
