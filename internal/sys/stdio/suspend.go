package stdio

import (
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Suspend stops lockrun, with its process group if asked, and returns when the shell continues the job.
// Meanwhile the terminal, which may be nil, is as the caller had it.
func Suspend(terminal *Terminal, withGroup bool) {
	if terminal == nil {
		stopSelf(withGroup)
	} else {
		terminal.whileRestored(func() { stopSelf(withGroup) })
	}
}

// stopSelf takes SIGTSTP's default action, without the handler. Unlike SIGSTOP, it does
// nothing where no shell is there to continue the job.
func stopSelf(withGroup bool) {
	type sigaction struct{ handler, flags, restorer, mask uint64 }
	const byDefault, ignore = 0, 1
	swap := func(action sigaction) (old sigaction) {
		_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(unix.SIGTSTP), uintptr(unsafe.Pointer(&action)), uintptr(unsafe.Pointer(&old)), 8, 0, 0)
		return old
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	defer swap(swap(sigaction{handler: ignore}))
	if withGroup {
		_ = unix.Kill(0, unix.SIGTSTP)
	}
	swap(sigaction{handler: byDefault})
	_ = unix.Tgkill(unix.Getpid(), unix.Gettid(), unix.SIGTSTP)
}
