package broker

import "golang.org/x/sys/unix"

// handlers has an entry for each system call for which the filter notifies the broker.
func handlers() map[string]handler {
	return map[string]handler{
		"chmod":     changeFile(byPath(0), changeMode(1)),
		"fchmod":    changeFile(byDescriptor(0), changeMode(1)),
		"fchmodat":  changeFile(byDirAndPath(noFlags), changeMode(2)),
		"fchmodat2": changeFile(byDirAndPath(3), changeMode(2)),
		"chown":     changeFile(byPath(0), changeOwner(1)),
		"lchown":    changeFile(byPath(unix.AT_SYMLINK_NOFOLLOW), changeOwner(1)),
		"fchown":    changeFile(byDescriptor(0), changeOwner(1)),
		"fchownat":  changeFile(byDirAndPath(4), changeOwner(2)),
		"utimensat": changeFileTimes,
		"truncate":  changeFile(byPath(0), changeSize),
		"fallocate": handleFallocate,

		"kill": handleSignal(0), "fcntl": handleSignal(2),
		"tkill": handleProcessCall, "tgkill": handleProcessCall, "rt_sigqueueinfo": handleProcessCall, "rt_tgsigqueueinfo": handleProcessCall,
		"prlimit64": handleProcessCall, "sched_setaffinity": handleProcessCall, "sched_setscheduler": handleProcessCall,
		"sched_setparam": handleProcessCall, "sched_setattr": handleProcessCall,
		"setpriority": handlePriority(unix.PRIO_PROCESS), "ioprio_set": handlePriority(1),
		"setsid": handleSetsid, "setpgid": handleSetpgid, "ptrace": handlePtrace,

		"open": handleOpen(0), "openat": handleOpen(1), "link": handleLink(0, 1), "linkat": handleLink(1, 3),
		"unlink": handleUnlink(0), "unlinkat": handleUnlink(1), "ioctl": openPtyPeer,

		"connect": handleConnect, "listen": handleListen,

		// These always fail. They come here only so that the user can be told why.
		"socket": refuseSocket, "socketpair": refuseSocket,
		"setxattr": refuseXattr, "lsetxattr": refuseXattr, "fsetxattr": refuseXattr,
		"shmget": refuseIPC, "semget": refuseIPC, "msgget": refuseIPC, "mq_open": refuseIPC,
	}
}
