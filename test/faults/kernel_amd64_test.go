package faults_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"
)

// version is a release of Linux: 513 is 5.13.
type version int

func (v version) String() string { return fmt.Sprintf("%d.%d", v/100, v%100) }

// feature is something that a kernel before since answers with errno.
type feature struct {
	since version
	name  string
	errno unix.Errno
	// isUsedBy is nil where no call fails. lockrun then goes by the release that uname gives.
	isUsedBy func(call) bool
}

// features lists all that lockrun can ask of the kernel and that is newer than Linux 5.13.
var features = []feature{
	{514, "MOUNT_ATTR_NOSYMFOLLOW", unix.EINVAL, func(c call) bool {
		return c.number == unix.SYS_MOUNT_SETATTR && (c.field(3, 0)|c.field(3, 1))&unix.MOUNT_ATTR_NOSYMFOLLOW != 0
	}},
	{514, "cgroup.kill", unix.ENOENT, opens("cgroup.kill")},
	{514, "cpu.max.burst", unix.ENOENT, opens("cpu.max.burst", "cpu.cfs_burst_us")},
	{514, "RLIMIT_NPROC for each user namespace", 0, nil},
	{515, "cpu.idle", unix.ENOENT, opens("cpu.idle")},
	{515, "MPOL_PREFERRED_MANY", unix.EINVAL, setsMemoryPolicy(unix.MPOL_PREFERRED_MANY)},
	{515, "id-mapped btrfs", unix.EINVAL, idmaps(unix.BTRFS_SUPER_MAGIC)},
	{517, "PR_SET_VMA, in Go's runtime", unix.EINVAL, has(unix.SYS_PRCTL, 0, unix.PR_SET_VMA)},
	{518, "id-mapped f2fs", unix.EINVAL, idmaps(unix.F2FS_SUPER_MAGIC)},
	{519, "id-mapped layers", unix.EINVAL, mountsIdmappedLayer},
	{519, "LANDLOCK_ACCESS_FS_REFER", unix.EINVAL, handlesFiles(ll.AccessFSRefer)},
	{519, "SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV", unix.EINVAL, hasFlag(unix.SYS_SECCOMP, 1, unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV)},
	{519, "memory.peak", unix.ENOENT, opens("memory.peak")},
	{601, "MADV_COLLAPSE, in Go's runtime", unix.EINVAL, has(unix.SYS_MADVISE, 2, unix.MADV_COLLAPSE)},
	{601, "pids.peak, in the cgroups library", unix.ENOENT, opens("pids.peak")},
	{602, "Landlock's later rights to files", unix.EINVAL, handlesFiles(^uint64(ll.AccessFSTruncate - 1))},
	{603, "MFD_EXEC", unix.EINVAL, hasFlag(unix.SYS_MEMFD_CREATE, 1, unix.MFD_EXEC|unix.MFD_NOEXEC_SEAL)},
	{603, "id-mapped tmpfs", unix.EINVAL, idmaps(unix.TMPFS_MAGIC)},
	{606, "SECCOMP_IOCTL_NOTIF_SET_FLAGS", unix.EINVAL, has(unix.SYS_IOCTL, 1, unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS)},
	{606, "user attributes on tmpfs", 0, nil},
	{607, "Landlock's ports and scopes", unix.E2BIG, func(c call) bool { return c.createsRuleset() && c.field(0, 1)|c.field(0, 2) != 0 }},
	{609, "MPOL_WEIGHTED_INTERLEAVE", unix.EINVAL, setsMemoryPolicy(unix.MPOL_WEIGHTED_INTERLEAVE)},
	{610, "AT_EMPTY_PATH in linkat, without a capability", unix.ENOENT, func(c call) bool {
		return hasFlag(unix.SYS_LINKAT, 4, unix.AT_EMPTY_PATH)(c) && !c.isHostRoot()
	}},
	// lockrun needs none of these. They came from 5.14 on, and libraries try some, such as fchmodat2.
	{700, "every later system call", unix.ENOSYS, func(c call) bool {
		return c.number == unix.SYS_QUOTACTL_FD || c.number > unix.SYS_LANDLOCK_RESTRICT_SELF
	}},
}

// kernel answers as one from Linux 5.13 to 6.0 would, wherever that differs from the real one's answer.
// A ruleset that it lets through handles only its own ABI's rights, so the real kernel enforces it as that ABI does.
type kernel struct {
	version    version
	noLandlock bool
	// refused has the names of the features that were asked for in vain.
	refused map[string]bool
}

func (k *kernel) String() string {
	if k.noLandlock {
		return k.version.String() + " without Landlock"
	}
	return k.version.String()
}

func (k *kernel) landlockABI() int {
	switch {
	case k.noLandlock:
		return 0
	case k.version < 519:
		return 1
	}
	return 2
}

func (k *kernel) answer(c call) (result int, differs bool) {
	switch {
	case c.number == unix.SYS_UNAME:
		return k.uname(c), true
	case c.number == unix.SYS_LANDLOCK_CREATE_RULESET && k.noLandlock:
		return -int(unix.EOPNOTSUPP), true
	case has(unix.SYS_LANDLOCK_CREATE_RULESET, 2, unix.LANDLOCK_CREATE_RULESET_VERSION)(c):
		return k.landlockABI(), true
	case c.number == unix.SYS_LANDLOCK_CREATE_RULESET && !c.createsRuleset(): // no other question, such as that for errata
		return -int(unix.EINVAL), true
	}
	for _, f := range features {
		if k.version < f.since && f.isUsedBy != nil && f.isUsedBy(c) {
			k.refused[f.name] = true
			return -int(f.errno), true
		}
	}
	return 0, false
}

func (k *kernel) uname(c call) int {
	var name unix.Utsname
	_ = unix.Uname(&name)
	clear(name.Release[:])
	copy(name.Release[:], k.version.String()+".0")
	data, _ := binary.Append(nil, binary.NativeEndian, name)
	if _, err := unix.PtracePokeData(c.pid, uintptr(c.args[0]), data); err != nil {
		return -int(unix.EFAULT)
	}
	return 0
}

// call is a system call at which a process has stopped.
type call struct {
	pid, number int
	args        [6]uint64
}

func newCall(pid int, r *unix.PtraceRegs) call {
	return call{pid, int(r.Orig_rax), [6]uint64{r.Rdi, r.Rsi, r.Rdx, r.R10, r.R8, r.R9}}
}

// read returns what an argument points to. Past the end of the mapping there are zeros.
func (c call) read(index, size int) []byte {
	data := make([]byte, size)
	_, _ = unix.ProcessVMReadv(c.pid, []unix.Iovec{{Base: &data[0], Len: uint64(size)}}, []unix.RemoteIovec{{Base: uintptr(c.args[index]), Len: size}}, 0)
	return data
}

// field returns the nth 64-bit field of a structure.
func (c call) field(index, nth int) uint64 {
	return binary.NativeEndian.Uint64(c.read(index, 8*nth+8)[8*nth:])
}

func (c call) text(index int) string {
	text, _, _ := bytes.Cut(c.read(index, unix.PathMax), []byte{0})
	return string(text)
}

func (c call) proc(name string) string { return fmt.Sprintf("/proc/%d/%s", c.pid, name) }

func (c call) isHostRoot() bool {
	own, _ := os.Readlink("/proc/self/ns/user")
	its, _ := os.Readlink(c.proc("ns/user"))
	status, _ := os.ReadFile(c.proc("status"))
	return its == own && !bytes.Contains(status, []byte("CapEff:\t0000000000000000"))
}

func (c call) createsRuleset() bool { return has(unix.SYS_LANDLOCK_CREATE_RULESET, 2, 0)(c) }

func has(number, index int, value uint32) func(call) bool {
	return func(c call) bool { return c.number == number && uint32(c.args[index]) == value }
}

func hasFlag(number, index int, flags uint64) func(call) bool {
	return func(c call) bool { return c.number == number && c.args[index]&flags != 0 }
}

func handlesFiles(rights uint64) func(call) bool {
	return func(c call) bool { return c.createsRuleset() && c.field(0, 0)&rights != 0 }
}

func setsMemoryPolicy(mode uint8) func(call) bool {
	return func(c call) bool { return c.number == unix.SYS_SET_MEMPOLICY && uint8(c.args[0]) == mode }
}

func opens(names ...string) func(call) bool {
	return func(c call) bool {
		return (c.number == unix.SYS_OPENAT || c.number == unix.SYS_OPENAT2) && slices.Contains(names, path.Base(c.text(1)))
	}
}

func idmaps(filesystem int64) func(call) bool {
	return func(c call) bool {
		var stat unix.Statfs_t
		return c.number == unix.SYS_MOUNT_SETATTR && c.field(3, 0)&unix.MOUNT_ATTR_IDMAP != 0 &&
			unix.Statfs(c.proc(fmt.Sprint("fd/", int32(c.args[0]))), &stat) == nil && stat.Type == filesystem
	}
}

func mountsIdmappedLayer(c call) bool {
	if c.number != unix.SYS_MOUNT || c.text(2) != "overlay" {
		return false
	}
	for option := range strings.SplitSeq(c.text(4), ",") {
		if key, dirs, _ := strings.Cut(option, "="); strings.HasSuffix(key, "dir") && slices.ContainsFunc(strings.Split(dirs, ":"), c.isIdmapped) {
			return true
		}
	}
	return false
}

func (c call) isIdmapped(dir string) bool {
	start := "cwd/"
	if path.IsAbs(dir) {
		start = "root"
	}
	var stat unix.Statx_t
	_ = unix.Statx(unix.AT_FDCWD, c.proc(start+dir), 0, unix.STATX_MNT_ID, &stat)
	table, _ := os.ReadFile(c.proc("mountinfo"))
	for line := range strings.Lines(string(table)) {
		if fields := strings.Fields(line); fields[0] == fmt.Sprint(stat.Mnt_id) {
			return strings.Contains(fields[5], "idmapped")
		}
	}
	return false
}
