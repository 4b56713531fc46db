package oci

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"github.com/moby/sys/userns"
	"github.com/opencontainers/cgroups/systemd"
)

// NewRuntime returns the runtime for runc's --root, --rootless and --systemd-cgroup.
// An empty root and a rootless of "auto" are decided by who the caller is.
func NewRuntime(root, rootless string, useSystemd bool) (r Runtime, err error) {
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
		r.Root, r.RootIsDefault = defaultRoot(unprivileged), true
		return r, nil
	}
	r.Root, err = filepath.Abs(root)
	return r, err
}

func defaultRoot(unprivileged bool) string {
	if home := os.Getenv("LOCKRUN_HOME"); home != "" {
		root, _ := filepath.Abs(filepath.Join(home, "containers"))
		return root
	}
	if dir := os.Getenv("XDG_RUNTIME_DIR"); dir != "" && unprivileged {
		return filepath.Join(dir, "lockrun")
	}
	return "/run/lockrun"
}
