package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	cgroupRoot   = "/sys/fs/cgroup"
	isolatedFlag = "isolated"
)

func pureCgroup2() bool {
	var fs unix.Statfs_t
	return unix.Statfs(cgroupRoot, &fs) == nil && fs.Type == unix.CGROUP2_SUPER_MAGIC
}

// ownCgroup returns this process's path in the v2 hierarchy.
func ownCgroup() (string, error) {
	data, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return "", err
	}
	for line := range strings.Lines(string(data)) {
		if path, ok := strings.CutPrefix(line, "0::"); ok {
			return strings.TrimSpace(path), nil
		}
	}
	return "", errors.New("this host has no cgroup v2 hierarchy")
}

// isolate measures a workload in a copy of this program that sees a scratch cgroup as the root
// of a pure v2 host. On a hybrid host crun refuses to run, and the others would do unequal work.
func (b *bench) isolate(workload string) (rows []row, err error) {
	own, err := ownCgroup()
	if err != nil {
		return nil, err
	}
	scratch, err := os.MkdirTemp(filepath.Join(cgroupRoot, "unified", own), "lockrun-bench-")
	if err != nil {
		return nil, fmt.Errorf("make a scratch cgroup: %w", err)
	}
	defer func() { err = errors.Join(err, removeCgroup(scratch)) }()
	dir, err := os.Open(scratch)
	if err != nil {
		return nil, err
	}
	defer func() { _ = dir.Close() }()

	cmd := exec.CommandContext(b.ctx, "/proc/self/exe", append([]string{"-" + isolatedFlag, workload}, os.Args[1:]...)...)
	cmd.Cancel = func() error { return cmd.Process.Signal(unix.SIGTERM) }
	cmd.Stderr = os.Stderr
	// Go unshares after the clone into the cgroup, and then makes every mount private.
	cmd.SysProcAttr = &syscall.SysProcAttr{
		UseCgroupFD: true, CgroupFD: int(dir.Fd()),
		Unshareflags: unix.CLONE_NEWCGROUP | unix.CLONE_NEWNS,
	}
	report, err := cmd.Output()
	if err == nil {
		err = json.Unmarshal(report, &rows)
	}
	return rows, err
}

// measureIsolated is the other half of isolate.
func (b *bench) measureIsolated(name string) error {
	i := slices.IndexFunc(workloads, func(w workload) bool { return w.name == name })
	own, _ := os.Readlink("/proc/self/ns/mnt")
	parent, _ := os.Readlink(fmt.Sprintf("/proc/%d/ns/mnt", os.Getppid()))
	if i < 0 || parent == "" || own == parent {
		return fmt.Errorf("-%s is for internal use", isolatedFlag)
	}
	// Mounting from a cgroup namespace also leaves the hierarchy's options as they are.
	if err := unix.Mount("cgroup2", cgroupRoot, "cgroup2", 0, ""); err != nil {
		return fmt.Errorf("mount cgroup2: %w", err)
	}
	rows, err := b.measure(workloads[i])
	return errors.Join(err, json.NewEncoder(os.Stdout).Encode(rows))
}

// removeCgroup removes dir, and the cgroups that runtimes have left beneath it.
func removeCgroup(dir string) error {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.IsDir() {
			err = errors.Join(err, removeCgroup(filepath.Join(dir, entry.Name())))
		}
	}
	return errors.Join(err, os.Remove(dir))
}
