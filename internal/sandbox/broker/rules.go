package broker

import (
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/landlock"
	"github.com/lockrun/lockrun/internal/seccomp"
)

// ioctls that x/sys/unix lacks, the same on every supported machine.
const (
	fioSetOwner    = 0x8901
	fsSetXattr     = 0x401c5820
	fsSetVersion   = 0x40087602
	fsEnableVerity = 0x40806685
)

// ptraceOldSetOptions is a second number for PTRACE_SETOPTIONS.
const ptraceOldSetOptions = 21

var tracesExit = seccomp.ArgTest{Index: 3, Mask: unix.PTRACE_O_TRACEEXIT, Value: unix.PTRACE_O_TRACEEXIT}

func names(list ...string) []string { return list }

func when(tests ...seccomp.ArgTest) []seccomp.ArgTest { return tests }

// Rules returns the seccomp rules for a kernel with this Landlock ABI. A rule without an Errno notifies the broker.
func Rules(abi int, hostNetwork bool) []seccomp.Rule {
	rules := []seccomp.Rule{
		// The host's System V objects and message queues have no path that Landlock could check.
		{Calls: names("shmget", "semget", "msgget", "mq_open")},
		{Errno: unix.ENOSYS, Calls: names("shmat", "shmctl", "semop", "semtimedop", "semctl", "msgsnd", "msgrcv", "msgctl", "mq_unlink")},

		// A listener of the command's own would get the notifications once the broker's is closed.
		{Errno: unix.EBUSY, Calls: names("seccomp"), When: when(seccomp.ArgTest{
			Index: 1, Mask: unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, Value: unix.SECCOMP_FILTER_FLAG_NEW_LISTENER,
		})},

		// Landlock does not cover a file's mode, owner, times or attributes.
		{Calls: names("chmod", "fchmod", "fchmodat", "fchmodat2", "chown", "lchown", "fchown", "fchownat", "utimensat")},
		{Errno: unix.ENOSYS, Calls: names("utime", "utimes", "futimesat", "file_setattr")},
		{Calls: names("setxattr", "lsetxattr", "fsetxattr")},
		{Errno: unix.EOPNOTSUPP, Calls: names("setxattrat", "removexattr", "lremovexattr", "fremovexattr", "removexattrat")},

		// Landlock does not cover another process's limits and priorities. Process 0 is the caller itself.
		{Calls: names("prlimit64", "sched_setaffinity", "sched_setscheduler", "sched_setparam", "sched_setattr"), When: when(seccomp.IsNot(0, 0))},
		{Calls: names("setpriority", "ioprio_set")},
		// Once the broker is gone these fail, so no process can leave a group while the init kills each group.
		{Calls: names("setsid", "setpgid")},
		{Calls: names("ptrace"), When: when(seccomp.Is(0, unix.PTRACE_ATTACH))},
		{Calls: names("ptrace"), When: when(seccomp.Is(0, unix.PTRACE_SEIZE))},
		{Calls: names("ptrace"), When: when(seccomp.Is(0, unix.PTRACE_SETOPTIONS), tracesExit)},
		{Calls: names("ptrace"), When: when(seccomp.Is(0, ptraceOldSetOptions), tracesExit)},

		{Calls: names("ioctl"), When: when(seccomp.Is(1, unix.TIOCGPTPEER))},
		{Calls: names("fallocate")},
		{Calls: names("link", "linkat", "unlink")},
		{Calls: names("unlinkat"), When: when(seccomp.Is(0, atCwd), seccomp.Is(2, 0))},
	}
	for _, request := range []uint32{unix.FS_IOC_SETFLAGS, fsSetXattr, fsSetVersion, fsEnableVerity} {
		rules = append(rules, seccomp.Rule{Errno: unix.EOPNOTSUPP, Calls: names("ioctl"), When: when(seccomp.Is(1, request))})
	}
	for call, flags := range map[string]uint32{"open": 1, "openat": 2} {
		rules = append(rules, openRules(call, flags, abi)...)
	}
	if abi < landlock.ABITruncate {
		rules = append(rules, seccomp.Rule{Calls: names("truncate")})
	}
	if abi < landlock.ABIScopes {
		rules = append(rules, signalRules()...)
	}
	return append(rules, socketRules(abi, hostNetwork)...)
}

const atCwd = uint32(unix.AT_FDCWD & 0xffffffff)

func openRules(call string, flags uint32, abi int) (rules []seccomp.Rule) {
	masked := func(mask, value uint32) []seccomp.ArgTest {
		return when(seccomp.ArgTest{Index: flags, Mask: mask, Value: value})
	}
	// This mode asks for neither reading nor writing, so Landlock lets it open anything, for ioctl.
	rules = append(rules, seccomp.Rule{Errno: unix.EACCES, Calls: names(call), When: masked(unix.O_ACCMODE|unix.O_PATH, unix.O_ACCMODE)})
	if abi < landlock.ABITruncate { // O_RDONLY|O_TRUNC would empty a file that may only be read
		rules = append(rules, seccomp.Rule{Errno: unix.EACCES, Calls: names(call), When: masked(unix.O_ACCMODE|unix.O_TRUNC, unix.O_RDONLY|unix.O_TRUNC)})
	}
	// These are the flags of sem_open, shm_open, mkstemp and tmpfile, and of little else. Other opens
	// must not wait for the broker: a signal could interrupt them, which few programs expect.
	const exclusive = unix.O_RDWR | unix.O_CREAT | unix.O_EXCL
	return append(rules,
		seccomp.Rule{Calls: names(call), When: masked(unix.O_ACCMODE|unix.O_CREAT|unix.O_EXCL, exclusive)},
		seccomp.Rule{Calls: names(call), When: masked(unix.O_TMPFILE, unix.O_TMPFILE)},
		seccomp.Rule{Calls: names(call), When: masked(unix.O_NOFOLLOW|unix.O_DIRECTORY|unix.O_PATH|unix.O_NOCTTY, unix.O_NOFOLLOW)})
}

func signalRules() []seccomp.Rule {
	return []seccomp.Rule{
		{Calls: names("kill", "tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo")},
		{Calls: names("fcntl"), When: when(seccomp.Is(1, unix.F_SETOWN))},
		// These name their target through a descriptor or through memory, which could change once checked.
		{Errno: unix.ENOSYS, Calls: names("pidfd_send_signal")},
		{Errno: unix.EPERM, Calls: names("fcntl"), When: when(seccomp.Is(1, unix.F_SETOWN_EX))},
		{Errno: unix.EPERM, Calls: names("ioctl"), When: when(seccomp.Is(1, fioSetOwner))},
		{Errno: unix.EPERM, Calls: names("ioctl"), When: when(seccomp.Is(1, unix.SIOCSPGRP))},
	}
}

// NetlinkRule has the broker refuse netlink sockets, so that it can record the obstacle.
// It must precede any rule that refuses them outright.
func NetlinkRule() seccomp.Rule {
	return seccomp.Rule{Calls: names("socket"), When: when(seccomp.Is(0, unix.AF_NETLINK))}
}

func socketRules(abi int, hostNetwork bool) (rules []seccomp.Rule) {
	if !hostNetwork {
		rules = append(rules, seccomp.Rule{Calls: names("socket", "socketpair"), When: when(seccomp.IsNot(0, unix.AF_UNIX))})
	}
	if abi >= landlock.ABIUnixSocket {
		return rules
	}
	// Any Unix socket could connect to one of the host's, except a connected pair of stream sockets.
	const typeMask, nscdSocketType = 0xf, unix.SOCK_STREAM | unix.SOCK_CLOEXEC | unix.SOCK_NONBLOCK
	isNot := func(kind uint32) seccomp.ArgTest {
		return seccomp.ArgTest{Index: 1, Mask: typeMask, Value: kind, Not: true}
	}
	return append(rules,
		// The C library opens such a socket for nscd at each look-up of a user, and manages without it, so it is not reported.
		seccomp.Rule{Errno: unix.EACCES, Calls: names("socket"), When: when(seccomp.Is(0, unix.AF_UNIX), seccomp.Is(1, nscdSocketType))},
		seccomp.Rule{Calls: names("socket"), When: when(seccomp.Is(0, unix.AF_UNIX))},
		seccomp.Rule{Calls: names("socketpair"), When: when(isNot(unix.SOCK_STREAM), isNot(unix.SOCK_SEQPACKET))})
}
