package cgroups

import (
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"unsafe"

	"github.com/opencontainers/cgroups"
	"github.com/opencontainers/cgroups/systemd"
	"golang.org/x/sys/unix"
)

// mayLeave reports whether a process can go from the cgroup own to elsewhere beneath anchor without
// escaping a limit. systemd caps the processes of nearly every unit, so that cap does not count:
// the sandbox's own is within [RoomForPids].
func mayLeave(own, anchor string) bool {
	for dir := own; dir != anchor && dir != mountPoint; dir = filepath.Dir(dir) {
		for _, file := range []string{"memory.max", "memory.high", "memory.swap.max", "cpu.max", "io.max", "cpuset.cpus", "cpuset.mems"} {
			if value := read(dir, file); value != "" && !strings.HasPrefix(value, "max") {
				return false
			}
		}
		if hasFilters(dir) {
			return false
		}
	}
	return true
}

// RoomForPids returns how many more processes and threads the caller's own cgroups allow.
func RoomForPids() int64 {
	own, room := ownPaths(), int64(math.MaxInt64)
	dir := filepath.Join(mountPoint, own[""])
	if !IsUnified() {
		dir = ownLegacyDir("pids", own)
	}
	for ; strings.HasPrefix(dir, mountPoint); dir = filepath.Dir(dir) {
		if limit := readNumber(dir, "pids.max", ""); limit > 0 {
			room = min(room, limit-readNumber(dir, "pids.current", ""))
		}
	}
	return room
}

// hasFilters reports whether a cgroup has network or device rules, such as systemd's IPAddressDeny.
// Only root may ask, and only root can have attached any.
func hasFilters(dir string) bool {
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return true
	}
	defer unix.Close(fd)
	for _, kind := range []uint32{unix.BPF_CGROUP_INET_INGRESS, unix.BPF_CGROUP_INET_EGRESS, unix.BPF_CGROUP_INET4_BIND, unix.BPF_CGROUP_DEVICE} {
		query := struct {
			target, kind, _, _ uint32
			_                  uint64
			count, _           uint32
			_                  [4]uint64
		}{target: uint32(fd), kind: kind}
		_, _, errno := unix.Syscall(unix.SYS_BPF, unix.BPF_PROG_QUERY, uintptr(unsafe.Pointer(&query)), unsafe.Sizeof(query))
		if errno == 0 && query.count > 0 {
			return true
		}
	}
	return false
}

// moveToScope asks systemd (for an ordinary user, the user's own) to put lockrun in a delegated scope
// in the caller's slice. It returns the scope's directory, or "". systemd removes the scope once it is empty.
func moveToScope(own, name string) string {
	if !systemd.IsRunningSystemd() {
		return ""
	}
	anchor, slice := mountPoint, "-.slice"
	for part := range strings.SplitSeq(strings.TrimPrefix(own, mountPoint+"/"), "/") {
		if !strings.HasSuffix(part, ".slice") {
			break
		}
		anchor, slice = filepath.Join(anchor, part), part
	}
	uid := os.Geteuid()
	if uid != 0 {
		if slice != "user-"+strconv.Itoa(uid)+".slice" {
			anchor = mountPoint
		}
		slice = "app.slice"
	}
	if !mayLeave(own, anchor) {
		return ""
	}
	manager, err := systemd.NewUnifiedManager(&cgroups.Cgroup{
		Systemd: true, Rootless: uid != 0, Parent: slice, ScopePrefix: "run", Name: name,
		Resources: &cgroups.Resources{SkipDevices: true},
	}, "")
	if err == nil {
		err = manager.Apply(os.Getpid())
	}
	if err != nil || filepath.Join(mountPoint, ownPaths()[""]) != manager.Path("") {
		return ""
	}
	return manager.Path("")
}
