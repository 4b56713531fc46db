package cgroups

import (
	"math"
	"path/filepath"
	"strings"
	"unsafe"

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
