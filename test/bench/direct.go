package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
)

const nobody = 65534

var directWorkloads = []workload{
	{
		name: "direct-caller", title: "`lockrun -- /usr/bin/true`, as " + callerName(), headline: true,
		prepare: func(b *bench, dir string) ([]command, error) { return b.prepareDirect(dir, nil) },
	},
	{
		name: "direct-nobody", title: "`lockrun -- /usr/bin/true`, as an ordinary user", needsRoot: true, headline: true,
		prepare: func(b *bench, dir string) ([]command, error) {
			return b.prepareDirect(dir, &syscall.Credential{Uid: nobody, Gid: nobody})
		},
	},
	{name: "direct-cold", title: "first `lockrun -- /usr/bin/true`, with no cache", runs: 100, prepare: prepareFirstRun},
	{name: "direct-memory", title: "smallest `--memory` that runs busybox `echo`", needsRoot: true, report: reportSmallestLimit},
}

func callerName() string {
	if os.Geteuid() == 0 {
		return "root"
	}
	return "the caller"
}

// plainRun sandboxes /usr/bin/true, from an empty working directory.
func plainRun(dir string, options ...string) (command, error) {
	work := filepath.Join(dir, "work")
	return lockrun(work, append(options, "--", "/usr/bin/true")...), os.MkdirAll(work, 0o755)
}

// plainEnvironment has a fixed PATH, because each toolchain on the caller's would add a mount.
func plainEnvironment(dir string) []string {
	return []string{"HOME=" + filepath.Join(dir, "home"), "PATH=/usr/local/bin:/usr/bin:/bin"}
}

// prepareDirect runs as user, or as the caller if that is nil.
func (b *bench) prepareDirect(dir string, user *syscall.Credential) ([]command, error) {
	own, err := plainRun(dir)
	if err != nil {
		return nil, err
	}
	home := filepath.Join(dir, "home")
	if err := os.Mkdir(home, 0o755); err != nil {
		return nil, err
	}
	own.user, own.env = user, plainEnvironment(dir)
	if user != nil {
		if err := os.Chown(home, int(user.Uid), int(user.Gid)); err != nil {
			return nil, err
		}
	}
	equal, err := b.equalBubblewrap(dir, own)
	return []command{own, equal.as("bubblewrap with the same mounts and filter", 0.8), bareBubblewrap(own).as("bare bubblewrap", 1.4)}, err
}

// prepareFirstRun gives the first run an empty HOME, as in a fresh CI container.
func prepareFirstRun(_ *bench, dir string) ([]command, error) {
	first, err := plainRun(dir)
	warm, fresh := first, filepath.Join(dir, "fresh")
	first.env, warm.env = plainEnvironment(fresh), plainEnvironment(dir)
	first.before = func() error {
		return errors.Join(os.RemoveAll(fresh), os.MkdirAll(filepath.Join(fresh, "home"), 0o755))
	}
	return []command{first, warm.as("a later run", 1.5)}, errors.Join(err, os.Mkdir(filepath.Join(dir, "home"), 0o755))
}

// reportSmallestLimit lowers the limit until one of ten runs fails. With --strict, a cgroup must enforce it.
func reportSmallestLimit(b *bench, w workload, dir string) ([]row, error) {
	const target, step, tries = 512, 64, 10 // in KiB
	busybox, err := exec.LookPath("busybox")
	if err != nil {
		return nil, err
	}
	work := filepath.Join(dir, "work")
	if err := os.Mkdir(work, 0o755); err != nil {
		return nil, err
	}
	smallest := 0
	for limit := 4 * target; limit > 0 && err == nil; limit -= step {
		for try := 0; try < tries && err == nil; try++ {
			_, err = b.time(lockrun(work, "--strict", "-m", fmt.Sprint(limit, "k"), "--", busybox, "echo"))
		}
		if err == nil {
			smallest = limit
		}
	}
	if smallest == 0 {
		return nil, err
	}
	return []row{{Work: w.title, Lockrun: fmt.Sprint(smallest, " KiB"), Target: verdict(fmt.Sprint(target, " KiB"), smallest <= target)}}, nil
}
