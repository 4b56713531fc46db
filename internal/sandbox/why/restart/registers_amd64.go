package restart

import (
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/seccomp"
)

const isSupported = true

// restartIf has the call that a stopped tracee's signal has interrupted, if any, made again once the handler returns.
func restartIf(tid int, shouldRestart func(tid int, call seccomp.Call) bool) {
	// The kernel turns the first into EINTR unless the handler has SA_RESTART, and always restarts the second.
	const eRestartSys, eRestartNoIntr, segment64 = 512, 513, 0x33
	var r unix.PtraceRegs
	if unix.PtraceGetRegs(tid, &r) != nil || int64(r.Rax) != -eRestartSys || int64(r.Orig_rax) < 0 || r.Cs != segment64 {
		return
	}
	if shouldRestart(tid, seccomp.Call{Number: uint32(r.Orig_rax), Args: [6]uint64{r.Rdi, r.Rsi, r.Rdx, r.R10, r.R8, r.R9}}) {
		r.Rax = 1<<64 - eRestartNoIntr
		_ = unix.PtraceSetRegs(tid, &r) // it may have been killed
	}
}
