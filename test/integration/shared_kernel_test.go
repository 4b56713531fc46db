package integration

import (
	"fmt"
	"os/exec"
	"runtime"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/test/testbed"
)

// wantOutOfReach checks that a system call on one of the test's own objects succeeds outside, and fails in each kind of sandbox.
func (c *caller) wantOutOfReach(number int, args string) {
	c.t.Helper()
	call := fmt.Sprintf("import ctypes; out = ctypes.create_string_buffer(4096); print(ctypes.CDLL(None).syscall(%d, %s) >= 0)", number, args)
	if c.finish(c.program("python3", "-c", call)).exits(0).Stdout != "True\n" {
		c.t.Skip("this host refuses the call anyway")
	}
	for _, mode := range []string{"--isolation=auto", "--isolation=landlock"} {
		for _, profile := range [][]string{nil, c.allowAll()} {
			c.run(python(call, slices.Concat(profile, []string{mode})...)...).prints("False\n")
		}
	}
}

func TestHostsSystemVMemoryIsOutOfReach(t *testing.T) {
	skipIfShortOnAMD64(t)
	c := newCaller(t)
	id, err := unix.SysvShmGet(unix.IPC_PRIVATE, 4096, 0o666)
	testbed.Must(t, err)
	defer func() { _, _ = unix.SysvShmCtl(id, unix.IPC_RMID, nil) }()
	c.wantOutOfReach(unix.SYS_SHMCTL, fmt.Sprint(id, ", ", unix.IPC_STAT, ", out"))
}

func TestHostsKeysAreOutOfReach(t *testing.T) {
	skipIfShortOnAMD64(t)
	c := newCaller(t)
	runtime.LockOSThread() // the keyring is this thread's, and goes with it
	key, err := unix.AddKey("user", "lockrun-test", []byte("secret"), unix.KEY_SPEC_THREAD_KEYRING)
	if err != nil {
		t.Skip("this host has no keyrings:", err)
	}
	const openToAll = 0x3f030303
	testbed.Must(t, unix.KeyctlSetperm(key, openToAll))
	c.wantOutOfReach(unix.SYS_KEYCTL, fmt.Sprint(unix.KEYCTL_READ, ", ", key, ", out, 4096"))
}

func TestOtherProcessesCannotBeTraced(t *testing.T) {
	c := newCaller(t)
	other := testbed.Start(t, exec.Command("sleep", "600"))
	c.wantOutOfReach(unix.SYS_PTRACE, fmt.Sprint(unix.PTRACE_SEIZE, ", ", other.Cmd.Process.Pid, ", None, None"))
}

func TestAttributesOfAReadOnlyFileCannotBeChanged(t *testing.T) {
	skipIfShortOnAMD64(t)
	c := newCaller(t)
	c.write("file", "")
	c.wantOutOfReach(unix.SYS_SETXATTR, `b"file", b"user.test", out, 1, 0`)
	c.wantOutOfReach(unix.SYS_UTIMENSAT, fmt.Sprint(unix.AT_FDCWD, `, b"file", None, 0`))
	c.wantOutOfReach(unix.SYS_FCHOWNAT, fmt.Sprint(unix.AT_FDCWD, `, b"file", -1, `, unix.Getegid(), ", 0"))
}
