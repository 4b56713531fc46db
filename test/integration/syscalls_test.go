package integration

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/test/testbed"
)

// systemCall is a call to make from Python. Its arguments may use the names that [makeCalls] defines.
type systemCall struct {
	name   string
	number int
	args   string
}

const makeCalls = `
import ctypes, errno, os, struct
libc = ctypes.CDLL(None, use_errno=True)
libc.syscall.restype = ctypes.c_long
cwd, fd, zeros = -100, os.open("file", os.O_RDONLY), ctypes.create_string_buffer(4096)
def call(*args):
    result = libc.syscall(*(ctypes.c_long(arg) if isinstance(arg, int) else arg for arg in args))
    print("ok" if result != -1 else errno.errorcode[ctypes.get_errno()])
`

// wantRefused checks that a sandbox refuses each call even if its profile allows everything, and that the
// call then succeeds outside. The working directory must have a "file".
func (c *caller) wantRefused(options []string, calls ...systemCall) {
	c.t.Helper()
	var program strings.Builder
	program.WriteString(makeCalls)
	for _, call := range calls {
		fmt.Fprintf(&program, "call(%d, %s)\n", call.number, call.args)
	}
	inside := strings.Fields(c.run(python(program.String(), slices.Concat(options, c.allowAll())...)...).exits(0).Stdout)
	outside := strings.Fields(c.finish(c.program("python3", "-c", program.String())).exits(0).Stdout)
	if len(inside) != len(calls) || len(outside) != len(calls) {
		c.t.Fatalf("want %d results, got %q inside and %q outside", len(calls), inside, outside)
	}
	refusals := []string{"EPERM", "EACCES", "ENOSYS", "ENOTSUP"}
	for i, call := range calls {
		if !slices.Contains(refusals, inside[i]) {
			c.t.Errorf("%s in the sandbox: got %s, want a refusal", call.name, inside[i])
		}
		if slices.Contains(refusals, outside[i]) || outside[i] == "ENOTTY" {
			c.t.Logf("%s proves nothing, since this host answers %s anyway", call.name, outside[i])
		} else if outside[i] != "ok" {
			c.t.Errorf("%s outside: got %s", call.name, outside[i])
		}
	}
}

func TestNoProfileAllowsTheGuardedCalls(t *testing.T) {
	skipIfShortOnAMD64(t)
	c := newCaller(t)
	c.write("file", "")
	c.write("old", "")
	c.wantRefused([]string{"-w", "."},
		systemCall{"fchmodat2", unix.SYS_FCHMODAT2, `cwd, b"file", 0o4600, 0`},
		systemCall{"renameat2", unix.SYS_RENAMEAT2, fmt.Sprint(`cwd, b"old", cwd, b"new", `, unix.RENAME_WHITEOUT)},
		systemCall{"io_uring_setup", unix.SYS_IO_URING_SETUP, "1, zeros"},
		systemCall{"add_key", unix.SYS_ADD_KEY, fmt.Sprint(`b"user", b"lockrun-own", b"x", 1, `, unix.KEY_SPEC_THREAD_KEYRING)},
		systemCall{"request_key", unix.SYS_REQUEST_KEY, `b"user", b"lockrun-own", None, 0`},
	)
}

// TIOCLINUX works only on a virtual console, so the test can show only whether it reaches the kernel.
func TestConsoleSelectionCannotBePasted(t *testing.T) {
	skipIfShortOnAMD64(t)
	c := newCaller(t)
	c.probeOutside("paste-selection").prints("ENOTTY\n")
	c.probeInside(c.allowAll(), "paste-selection").prints("EPERM\n")
}

func TestOnHostRefusesEachChangeOfMetadata(t *testing.T) {
	skipIfShortOnAMD64(t)
	c := newCaller(t)
	file := c.write("file", "")
	for _, name := range []string{"user.a", "user.b", "user.c"} {
		_ = unix.Setxattr(file, name, nil, 0) // if the filesystem has none, wantRefused says so
	}
	const noDump = 0x40
	c.wantRefused(onHost(),
		systemCall{"fchmodat", unix.SYS_FCHMODAT, `cwd, b"file", 0o600`},
		systemCall{"fchmodat2", unix.SYS_FCHMODAT2, `cwd, b"file", 0o600, 0`},
		systemCall{"fchown", unix.SYS_FCHOWN, "fd, -1, os.getgid()"},
		systemCall{"lsetxattr", unix.SYS_LSETXATTR, `b"file", b"user.d", zeros, 1, 0`},
		systemCall{"fsetxattr", unix.SYS_FSETXATTR, `fd, b"user.e", zeros, 1, 0`},
		systemCall{"removexattr", unix.SYS_REMOVEXATTR, `b"file", b"user.a"`},
		systemCall{"lremovexattr", unix.SYS_LREMOVEXATTR, `b"file", b"user.b"`},
		systemCall{"fremovexattr", unix.SYS_FREMOVEXATTR, `fd, b"user.c"`},
		systemCall{"FS_IOC_SETFLAGS", unix.SYS_IOCTL, fmt.Sprintf(`fd, %d, struct.pack("l", %d)`, uint32(unix.FS_IOC_SETFLAGS), noDump)},
	)
}

// The broker has root's capabilities, and must not use them for the command.
func TestOnHostRootCannotChangeAnotherUsersFile(t *testing.T) {
	skipIfShortOnAMD64(t)
	needRoot(t)
	c := newCaller(t)
	testbed.Must(t, os.Chown(c.write("file", ""), 4321, 99))
	c.wantRefused(onHost("-w", "."),
		systemCall{"fchmodat", unix.SYS_FCHMODAT, `cwd, b"file", 0o666`},
		systemCall{"fchownat", unix.SYS_FCHOWNAT, `cwd, b"file", 0, -1, 0`},
		systemCall{"utimensat", unix.SYS_UTIMENSAT, `cwd, b"file", zeros, 0`},
	)
}

func TestOnHostRefusesSystemVObjects(t *testing.T) {
	skipIfShortOnAMD64(t)
	c := newCaller(t)
	c.write("file", "")
	key := 1 + rand.N[uintptr](1<<30)
	create := func(get, control uintptr, second, third uintptr) uintptr {
		id, _, errno := unix.Syscall(get, key, second, third)
		if errno != 0 {
			t.Skip("this host has no System V objects:", errno)
		}
		t.Cleanup(func() { _, _, _ = unix.Syscall(control, id, unix.IPC_RMID, unix.IPC_RMID) })
		return id
	}
	const flags = unix.IPC_CREAT | unix.IPC_EXCL | 0o600
	memory, semaphore := create(unix.SYS_SHMGET, unix.SYS_SHMCTL, 4096, flags), create(unix.SYS_SEMGET, unix.SYS_SEMCTL, 1, flags)
	queue := create(unix.SYS_MSGGET, unix.SYS_MSGCTL, flags, 0)
	const getValue, increment = 12, `struct.pack("3h", 0, 1, 0)`
	c.wantRefused(onHost(),
		systemCall{"shmget", unix.SYS_SHMGET, fmt.Sprint(key, ", 0, 0")},
		systemCall{"shmat", unix.SYS_SHMAT, fmt.Sprint(memory, ", None, 0")},
		systemCall{"semget", unix.SYS_SEMGET, fmt.Sprint(key, ", 0, 0")},
		systemCall{"semop", unix.SYS_SEMOP, fmt.Sprint(semaphore, ", ", increment, ", 1")},
		systemCall{"semtimedop", unix.SYS_SEMTIMEDOP, fmt.Sprint(semaphore, ", ", increment, ", 1, None")},
		systemCall{"semctl", unix.SYS_SEMCTL, fmt.Sprint(semaphore, ", 0, ", getValue, ", 0")},
		systemCall{"msgget", unix.SYS_MSGGET, fmt.Sprint(key, ", 0")},
		systemCall{"msgsnd", unix.SYS_MSGSND, fmt.Sprint(queue, `, struct.pack("l", 1), 0, 0`)},
		systemCall{"msgrcv", unix.SYS_MSGRCV, fmt.Sprint(queue, ", zeros, 8, 0, ", unix.IPC_NOWAIT)},
		systemCall{"msgctl", unix.SYS_MSGCTL, fmt.Sprint(queue, ", ", unix.IPC_STAT, ", zeros")},
	)
}

// startVictim starts a process that has no capabilities, so that only a sandbox can keep a command from it.
func startVictim(t *testing.T) (*testbed.Process, string) {
	t.Helper()
	cmd := exec.Command("setpriv", "--no-new-privs", "sleep", "600")
	if isRoot() {
		cmd.Args = slices.Insert(cmd.Args, 1, "--bounding-set=-all")
	}
	cmd.SysProcAttr = &unix.SysProcAttr{Setpgid: true}
	victim, pid := testbed.Start(t, cmd), fmt.Sprint(cmd.Process.Pid)
	testbed.WaitFor(t, "the other process", func() bool { return strings.HasPrefix(testbed.ReadFile(t, "/proc/"+pid+"/cmdline"), "sleep") })
	return victim, pid
}

// Before Landlock ABI 6 only the broker's rules refuse the signals, so this test and the next also run in the guests.
func TestOnHostRefusesEachCallOnAnotherProcess(t *testing.T) {
	c := newCaller(t)
	c.write("file", "")
	_, pid := startVictim(t)
	const queued, idleClass = `struct.pack("3i116x", 0, 0, -1)`, 3 << 13
	c.wantRefused(onHost(),
		systemCall{"tkill", unix.SYS_TKILL, pid + ", 0"},
		systemCall{"tgkill", unix.SYS_TGKILL, pid + ", " + pid + ", 0"},
		systemCall{"rt_sigqueueinfo", unix.SYS_RT_SIGQUEUEINFO, pid + ", 0, " + queued},
		systemCall{"rt_tgsigqueueinfo", unix.SYS_RT_TGSIGQUEUEINFO, pid + ", " + pid + ", 0, " + queued},
		systemCall{"pidfd_send_signal", unix.SYS_PIDFD_SEND_SIGNAL, "os.pidfd_open(" + pid + "), 0, None, 0"},
		systemCall{"sched_setscheduler", unix.SYS_SCHED_SETSCHEDULER, pid + ", os.SCHED_BATCH, zeros"},
		systemCall{"sched_setparam", unix.SYS_SCHED_SETPARAM, pid + ", zeros"},
		systemCall{"sched_setattr", unix.SYS_SCHED_SETATTR, pid + `, struct.pack("2IQi28x", 48, os.SCHED_BATCH, 0, 19), 0`},
		systemCall{"ioprio_set", unix.SYS_IOPRIO_SET, fmt.Sprint("1, ", pid, ", ", idleClass)},
		// In the init's process group, a command could signal the init by signalling its own group.
		systemCall{"setpgid", unix.SYS_SETPGID, "0, os.getpgid(os.getppid())"},
	)
}

func TestOnHostCannotAimSIGIOAtAnotherProcess(t *testing.T) {
	const program = `
import contextlib, fcntl, os, socket, struct, sys
pid, F_SETOWN_EX, F_OWNER_PID, FIOSETOWN, SIOCSPGRP = int(sys.argv[1]), 15, 1, 0x8901, 0x8902
for set_owner in [
    lambda s: fcntl.fcntl(s, fcntl.F_SETOWN, pid),
    lambda s: fcntl.fcntl(s, F_SETOWN_EX, struct.pack("2i", F_OWNER_PID, pid)),
    lambda s: fcntl.ioctl(s, FIOSETOWN, struct.pack("i", pid)),
    lambda s: fcntl.ioctl(s, SIOCSPGRP, struct.pack("i", pid)),
]:
    reader, writer = socket.socketpair()
    with contextlib.suppress(PermissionError, ProcessLookupError):
        set_owner(reader)
    fcntl.fcntl(reader, fcntl.F_SETFL, os.O_ASYNC)
    writer.send(b"x")`
	c := newCaller(t)
	victim, pid := startVictim(t)
	c.run(append(python(program, onHost()...), pid)...).exits(0)
	_ = victim.Cmd.Process.Kill() // the first fatal signal decides its status
	c.wait(victim).exits(-int(unix.SIGKILL))

	victim, pid = startVictim(t)
	c.finish(c.program("python3", "-c", program, pid)).exits(0)
	c.wait(victim).exits(-int(unix.SIGIO))
}
