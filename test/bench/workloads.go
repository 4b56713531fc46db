package main

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
)

const nobody = 65534

// A workload is one job that several programs can do.
type workload struct {
	name, title  string
	needsRoot    bool
	needsCgroup2 bool
	// prepare fills the empty directory dir, and returns the commands to compare, lockrun's first.
	prepare func(b *bench, dir string) ([]command, error)
}

var workloads = []workload{
	{
		name: "oci-seccomp", title: "run a bundle of busybox true, with seccomp",
		needsRoot: true, needsCgroup2: true,
		prepare: func(b *bench, dir string) ([]command, error) { return b.runBundle(dir, true) },
	},
	{
		name: "oci-plain", title: "run a bundle of busybox true, without seccomp",
		needsRoot: true, needsCgroup2: true,
		prepare: func(b *bench, dir string) ([]command, error) { return b.runBundle(dir, false) },
	},
	{
		name: "direct", title: "sandbox /usr/bin/true, as the caller",
		prepare: func(_ *bench, dir string) ([]command, error) { return runDirect(dir, nil) },
	},
	{
		name: "direct-nobody", title: "sandbox /usr/bin/true, as an unprivileged user",
		needsRoot: true,
		prepare: func(_ *bench, dir string) ([]command, error) {
			return runDirect(dir, &syscall.Credential{Uid: nobody, Gid: nobody})
		},
	},
}

func (b *bench) runBundle(dir string, withSeccomp bool) ([]command, error) {
	bundle := filepath.Join(dir, "bundle")
	if err := b.makeBundle(bundle, withSeccomp); err != nil {
		return nil, err
	}
	var commands []command
	for _, name := range []string{"lockrun", "crun", "runc"} {
		id := fmt.Sprintf("bench-%s-%d", name, os.Getpid())
		args := []string{"--root", filepath.Join(dir, name), "run", "--bundle", bundle, id}
		commands = append(commands, command{program: name, args: args})
	}
	return append(commands, command{program: "floor", args: []string{filepath.Join(bundle, "rootfs")}}), nil
}

// runDirect runs as user, or as the caller if that is nil.
func runDirect(dir string, user *syscall.Credential) ([]command, error) {
	home, work := filepath.Join(dir, "home"), filepath.Join(dir, "work")
	for _, path := range []string{home, work} {
		if err := os.Mkdir(path, 0o755); err != nil {
			return nil, err
		}
	}
	var env []string
	if user != nil {
		if err := os.Chown(home, int(user.Uid), int(user.Gid)); err != nil {
			return nil, err
		}
		env = []string{"HOME=" + home, "PATH=/usr/local/bin:/usr/bin:/bin"}
	}
	bwrap := []string{
		"--unshare-all", "--die-with-parent", "--ro-bind", "/usr", "/usr",
		"--symlink", "usr/bin", "/bin", "--symlink", "usr/lib", "/lib", "--symlink", "usr/lib64", "/lib64",
		"--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "/usr/bin/true",
	}
	return []command{
		{program: "lockrun", args: []string{"--", "/usr/bin/true"}, dir: work, env: env, user: user},
		{program: "bwrap", args: bwrap, dir: work, env: env, user: user},
	}, nil
}
