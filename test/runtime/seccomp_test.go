package runtime_test

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"runtime"
	"testing"
	"unsafe"

	dockerprofile "github.com/moby/profiles/seccomp"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/test/testbed"
)

// call is a script that makes a system call, and prints its result.
func call(number, arg int) string { return fmt.Sprintf("probe call %d %d;", number, arg) }

func (b *bundle) filter(rules ...specs.LinuxSyscall) {
	b.Linux.Seccomp = &specs.LinuxSeccomp{DefaultAction: specs.ActAllow, Syscalls: rules}
}

func denyGetsid() specs.LinuxSyscall {
	return specs.LinuxSyscall{Names: []string{"getsid", "no_such_call"}, Action: specs.ActErrno, ErrnoRet: new(uint(unix.EDOM))}
}

func TestSeccompActions(t *testing.T) {
	b := newBundle(t, call(unix.SYS_GETSID, 0)+"echo $?").withProbe()
	b.run().prints("1 0")
	for action, want := range map[specs.LinuxSeccompAction]string{
		specs.ActErrno: "EPERM 0", specs.ActLog: "1 0", specs.ActTrace: "ENOSYS 0", specs.ActTrap: "159", specs.ActKillProcess: "159",
	} {
		b.filter(specs.LinuxSyscall{Names: []string{"getsid"}, Action: action})
		b.run().prints(want)
	}
}

func TestSeccompArgumentsAndExec(t *testing.T) {
	script := call(unix.SYS_GETSID, 0) + call(unix.SYS_GETSID, 1)
	rule := denyGetsid()
	rule.Args = []specs.LinuxSeccompArg{{Value: 1, Op: specs.OpEqualTo}}
	b := newBundle(t, script).withProbe()
	b.filter(rule)
	b.Process.NoNewPrivileges = false
	b.run().prints("1 EDOM")
	b.script(idle).up().exec(call(unix.SYS_GETSID, 1)).prints("EDOM")
}

func TestSeccompFlags(t *testing.T) {
	b := newBundle(t, call(unix.SYS_GETSID, 0)).withProbe()
	b.filter(denyGetsid())
	for _, flag := range listFeatures(t).Linux.Seccomp.SupportedFlags {
		b.Linux.Seccomp.Flags = append(b.Linux.Seccomp.Flags, specs.LinuxSeccompFlag(flag))
	}
	b.run().prints("EDOM")
	b.Linux.Seccomp.Flags = []specs.LinuxSeccompFlag{"NOPE"}
	b.run().fails(`unknown flag "NOPE"`)
}

func TestSeccomp32BitCalls(t *testing.T) {
	const getsid32 = "147"
	b := newBundle(t, "probe call32 "+getsid32+"; echo $?").withProbe()
	if runtime.GOARCH != "amd64" || finish(t, exec.Command(b.rootfs+"/bin/probe", "call32", getsid32)).Code != 0 {
		t.Skip("this machine has no 32-bit x86 calls")
	}
	b.run().prints("1 0")
	b.filter(denyGetsid())
	b.run().prints("159")
	b.Linux.Seccomp.Architectures = []specs.Arch{specs.ArchX86_64, specs.ArchX86}
	b.run().prints("EDOM 0")
}

func TestDockersProfile(t *testing.T) {
	b := newBundle(t, call(unix.SYS_UNSHARE, 0)+call(unix.SYS_CLONE3, 0)).withProbe()
	b.run().prints("0 EINVAL")
	var err error
	b.Linux.Seccomp, err = dockerprofile.GetDefaultProfile(&b.Spec)
	testbed.Must(t, err)
	b.run().prints("EPERM ENOSYS")
}

func TestSeccompNotify(t *testing.T) {
	b := newBundle(t, call(unix.SYS_GETSID, 0)).withProbe()
	b.filter(specs.LinuxSyscall{Names: []string{"getsid"}, Action: specs.ActNotify})
	b.Linux.Seccomp.ListenerPath, b.Linux.Seccomp.ListenerMetadata = b.dir+"/agent", "note"
	b.run().fails("seccomp agent")
	b.isGone()

	listener := listen(t, b.dir+"/agent")
	run := testbed.Start(t, b.command("run", b.id))
	message, notifications := receive(t, listener)
	var state specs.ContainerProcessState
	testbed.Must(t, json.Unmarshal(message, &state))
	equal(t, "the agent's message", []string{state.Fds[0], state.Metadata, state.State.ID}, []string{"seccompFd", "note", b.id})

	ioctl := func(request uintptr, data *[10]uint64) {
		errno := unix.EINTR
		for errno == unix.EINTR {
			_, _, errno = unix.Syscall(unix.SYS_IOCTL, notifications.Fd(), request, uintptr(unsafe.Pointer(data)))
		}
		equal(t, "the ioctl's error", errno, 0)
	}
	var request [10]uint64 // it starts with an id, and the response with that and the call's result
	ioctl(unix.SECCOMP_IOCTL_NOTIF_RECV, &request)
	ioctl(unix.SECCOMP_IOCTL_NOTIF_SEND, &[10]uint64{request[0], 4242})
	outcome{run.Wait(), t}.prints("4242")
}
