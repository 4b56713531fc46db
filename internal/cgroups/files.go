// Package cgroups creates and reads control groups. A [Group] is a sandbox's cgroup, and lies beneath or beside
// the caller's. A [Container] is an OCI container's cgroup, and lies where its config says.
package cgroups

import (
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sys/textfile"
)

const mountPoint = "/sys/fs/cgroup"

func read(dir, name string) string { return textfile.Kernel(dir + "/" + name) }

// readNumber returns the number on the line that starts with key, or 0. An empty key reads a file that is one number.
func readNumber(dir, name, key string) int64 {
	for line := range strings.Lines(read(dir, name)) {
		if text, ok := strings.CutPrefix(line, key); ok {
			if number, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64); err == nil {
				return number
			}
		}
	}
	return 0
}

func write(dir, name string, value any) error {
	fd, err := unix.Open(dir+"/"+name, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		_, err = unix.Write(fd, fmt.Append(nil, value))
		unix.Close(fd)
	}
	if err != nil {
		return fmt.Errorf("write %v to %s/%s: %w", value, dir, name, err)
	}
	return nil
}

func writable(path string) bool {
	return unix.Faccessat(unix.AT_FDCWD, path, unix.W_OK, unix.AT_EACCESS) == nil
}

func exists(path string) bool { return unix.Access(path, unix.F_OK) == nil }

// ownPaths returns this process's cgroup in each hierarchy, by controller; "" is the unified one.
func ownPaths() map[string]string { return parsePaths(read("/proc/self", "cgroup")) }

func parsePaths(procCgroup string) map[string]string {
	paths := map[string]string{}
	for line := range strings.SplitSeq(procCgroup, "\n") {
		if fields := strings.SplitN(line, ":", 3); len(fields) == 3 {
			for controller := range strings.SplitSeq(fields[1], ",") {
				paths[controller] = fields[2]
			}
		}
	}
	return paths
}

func hostHasSwap() bool {
	var info unix.Sysinfo_t
	return unix.Sysinfo(&info) != nil || info.Totalswap > 0
}
