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

// mayLeave reports whether a process can move from the cgroup own to elsewhere beneath anchor without
// escaping a limit. pids.max does not count, because systemd sets it on nearly every unit.
// The sandbox's own limit is kept within [RoomForPids] instead.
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
	own := ownPaths()
	if IsUnified() {
		return roomForPids(filepath.Join(mountPoint, own[""]), mountPoint)
	}
	return roomForPids(ownLegacyDir("pids", own), mountPoint)
}

// roomForPids returns the least room in a cgroup and its ancestors up to top.
func roomForPids(dir, top string) int64 {
	room := int64(math.MaxInt64)
	for ; strings.HasPrefix(dir, top); dir = filepath.Dir(dir) {
		if limit := readNumber(dir, "pids.max", ""); limit > 0 {
			room = min(room, limit-readNumber(dir, "pids.current", ""))
		}
	}
	return room
}

// hasFilters reports whether a cgroup has network or device rules, such as systemd's IPAddressDeny.
// The query fails for an ordinary user, who cannot have attached any either.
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
	uid := os.Geteuid()
	slice, anchor := sliceFor(own, uid)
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

// sliceFor returns the systemd slice for a new scope, and the lowest cgroup that contains both that scope and own.
func sliceFor(own string, uid int) (slice, anchor string) {
	slice, anchor = "-.slice", mountPoint
	for part := range strings.SplitSeq(strings.TrimPrefix(own, mountPoint+"/"), "/") {
		if !strings.HasSuffix(part, ".slice") {
			break
		}
		slice, anchor = part, filepath.Join(anchor, part)
	}
	if uid == 0 {
		return slice, anchor
	}
	if slice != "user-"+strconv.Itoa(uid)+".slice" {
		anchor = mountPoint
	}
	return "app.slice", anchor
}
