package oci

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"github.com/moby/sys/userns"
	"github.com/opencontainers/cgroups/systemd"

	"github.com/lockrun/lockrun/internal/engine"
)

// NewRuntime returns the runtime for runc's --root, --rootless and --systemd-cgroup.
// An empty root and a rootless of "auto" are decided by who the caller is.
func NewRuntime(root, rootless string, useSystemd bool) (r Runtime, err error) {
	// Podman calls `delete` without a PATH, and the way to a user's systemd leads through busctl.
	if os.Getenv("PATH") == "" {
		_ = os.Setenv("PATH", engine.DefaultPath)
	}
	r.Driver.Systemd = useSystemd
	unprivileged := os.Geteuid() != 0 || userns.RunningInUserNS()
	if rootless == "auto" {
		r.Driver.Rootless = unprivileged
		if unprivileged && useSystemd && os.Geteuid() == 0 {
			owner, _ := systemd.DetectUID()
			r.Driver.Rootless = owner != 0
		}
	} else if r.Driver.Rootless, err = strconv.ParseBool(rootless); err != nil {
		return r, fmt.Errorf("--rootless %q: want true, false or auto", rootless)
	}
	if root == "" {
		r.useDefaultRoots(unprivileged)
		return r, nil
	}
	r.root, err = filepath.Abs(root)
	return r, err
}
