package result

import (
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sys/sigcatch"
)

// PassOnInterrupt lets a script or make around lockrun see the Ctrl-C that the raw terminal kept from it.
// A shell goes on with its script unless the command dies of the signal too, so this may not return.
func (r Result) PassOnInterrupt() {
	if !r.Interrupted {
		return
	}
	if session, _ := unix.Getsid(0); session == unix.Getpid() {
		return // no shell is there
	}
	sigcatch.Restore(unix.SIGINT)
	_ = unix.Kill(0, unix.SIGINT)
	runtime.LockOSThread()
	_ = unix.Tgkill(unix.Getpid(), unix.Gettid(), unix.SIGINT)
}
